"""The selector, on a real backend with planted refusals."""

import itertools

from support import device

from autoscan import Place
from autoscan.generate.stream import ordinary_first, random_programs
from autoscan.generate.trials import AIMED, TrialFactory
from autoscan.ops import spec_of
from autoscan.search.candidate import Candidate, features_of_operator
from autoscan.search.selector import Coverage, Quota, Selector, search

HOST = Place.parse("host-fp32-nchw-t1")
MINE = Place.parse("nnadapter.mine-fp32-nchw-t1")


def drawn(op, seed=0):
    def sample(draw, seed):
        return TrialFactory(HOST).instance(spec_of(op).draw_program(draw, HOST.precision), seed)

    return random_programs(sample, seed, AIMED)


def searched(engine, op, quota, place=HOST, **options):
    candidates = (Candidate(chosen, TrialFactory(place).trial) for chosen in drawn(op))
    selector = Selector(candidates, quota, Coverage(), lambda _: True, **options)
    return selector, list(search(engine, place, selector))


def test_seeking_covers_more_than_as_many_programs_as_they_come(engine):
    sought = features_of_operator("Gemm", HOST.precision)
    seeking, _ = searched(engine, "Gemm", Quota(2, seeking=12, sought=sought))
    plain, _ = searched(engine, "Gemm", Quota(seeking.programs))
    assert len(seeking.coverage.covered) > len(plain.coverage.covered)


def test_it_keeps_away_from_what_the_backend_refuses(engine):
    def refused(steers):
        _, results = searched(engine, "RoiAlign", Quota(100), steers=steers)
        return sum(checks[0].verdict != "match" for _, checks in results)

    assert refused(steers=True) < refused(steers=False)


def test_it_gives_up_on_an_operator_that_is_always_refused(engine_with):
    engine = engine_with(device("mine", "unsupported", min_size=0))
    selector, _ = searched(engine, "Relu", Quota(500, patience=5), MINE, steers=True)
    assert selector.programs == 25


def test_the_first_program_computes_on_data_at_run_time():
    for seed in range(20):
        (first,) = itertools.islice(ordinary_first(drawn("Add", seed)), 1)
        program = first.instance.program
        assert program.inputs and all(0 not in each.shape for each in program.tensors.values())
