import pytest

from autoscan import Place
from autoscan.fuzzing.jobs import Setup
from autoscan.fuzzing.scheduler import Scheduler
from autoscan.fuzzing.state import State
from autoscan.fuzzing.topics import Scope, Topic

X86 = Place.parse("x86-fp32-nchw-t1")
RELU, CONV = Topic("operator", "Relu"), Topic("operator", "Conv")


@pytest.fixture
def scheduler(engine, tmp_path):
    setup = Setup(engine.config, tmp_path, Scope(("Relu", "Conv"), max_ops=1))
    scheduler = Scheduler(setup, [X86], State(tmp_path))
    for topic in (RELU, CONV):
        scheduler.retire(X86, Topic("symbolic", topic.subject))
    return scheduler


def test_most_of_the_time_goes_to_plain_programs_though_the_others_take_longer(scheduler):
    seconds = {True: 0, False: 0}
    for _ in range(200):
        is_plain = scheduler.wants_plain(X86)
        scheduler.note_time(X86, is_plain, 1 if is_plain else 5)
        seconds[is_plain] += 1 if is_plain else 5
    assert 0.1 < seconds[False] / sum(seconds.values()) < 0.15


def test_a_topic_that_another_worker_has_comes_last(scheduler):
    def topics(*busy):
        taken = [(topic, X86) for topic in busy]
        return {scheduler.choose(lambda place: True, taken)[1] for _ in range(4)}

    assert topics(RELU) == {CONV}
    assert topics(CONV) == {RELU}
    assert topics(RELU, CONV) == {RELU, CONV}


def test_where_compiles_are_slow_a_topic_that_is_quick_to_screen_gets_more_candidates(scheduler):
    scheduler.note_candidates(X86, RELU, 0.002)
    scheduler.note_candidates(X86, CONV, 0.1)
    assert scheduler.candidates(X86, RELU) == scheduler.candidates(X86, CONV)
    scheduler.spend(X86, CONV, seconds=10, programs=10)
    assert scheduler.candidates(X86, RELU) > scheduler.candidates(X86, CONV) > 1


def test_of_two_operators_with_as_many_features_the_slower_gets_fewer_programs(scheduler):
    seconds, programs = {RELU: 0.1, CONV: 1.0}, {RELU: 0, CONV: 0}
    for _ in range(60):
        _, topic, history, _ = scheduler.choose(lambda place: True)
        history.result.programs += 4
        history.seconds += 4 * seconds[topic]
        programs[topic] += 4
    assert 2 < programs[RELU] / programs[CONV] < 5
