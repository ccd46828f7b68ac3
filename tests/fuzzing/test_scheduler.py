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


def test_a_table_begins_with_its_operators_features_on_its_plainest_place(engine, tmp_path):
    setup, state = Setup(engine.config, tmp_path, Scope(("Relu", "Conv"))), State(tmp_path)
    scheduler = Scheduler(setup, [Place.parse("x86-fp16-nchw-t1"), X86], state)

    def choices(count):
        return {scheduler.choose(lambda place: True)[:2] for _ in range(count)}

    assert choices(10) == {(X86, RELU), (X86, CONV)}
    state.histories["Relu", X86.id].is_covered = True
    assert choices(10) == {(X86, CONV)}
    state.histories["Conv", X86.id].is_covered = True
    assert {topic.kind for _, topic in choices(40)} > {"operator", "graphs"}


def test_of_two_operators_with_as_many_features_the_slower_gets_fewer_programs(scheduler):
    seconds, programs = {RELU: 0.1, CONV: 1.0}, {RELU: 0, CONV: 0}
    for _ in range(60):
        _, topic, history, _ = scheduler.choose(lambda place: True)
        history.result.programs += 4
        history.seconds += 4 * seconds[topic]
        programs[topic] += 4
    assert 2 < programs[RELU] / programs[CONV] < 5
