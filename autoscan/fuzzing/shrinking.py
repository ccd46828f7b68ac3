"""The job that makes a finding small, and keeps it the same bug."""

import time

import onnx

from autoscan.findings.checks import Case, Check
from autoscan.fuzzing.causes import manner_of
from autoscan.fuzzing.inquiry import Inquiry
from autoscan.fuzzing.jobs import Specimen
from autoscan.fuzzing.traits import Traits, hazards_of
from autoscan.generate.novelty import chosen_again
from autoscan.generate.trials import Trial
from autoscan.programs.instance import seeded_globals
from autoscan.programs.models import operators_in
from autoscan.triage.shrink_values import shrink_values


class Shrinking(Inquiry):
    _is_early = False
    _hazards: Traits = frozenset()

    @seeded_globals(0)
    def shrink(self, specimen: Specimen) -> None:
        if specimen.choices:  # it is new, and an earlier program may have corrupted the process
            self.engine.pool.restart(self.place)
        case = Case(onnx.ModelProto.FromString(specimen.model))
        check = self.engine.check(case, self.place, specimen.inputs)
        self._outcome.has_passed = not check.failed
        seconds = min(self._job.shrink_seconds, self._job.seconds / 2)
        if check.failed and seconds and not self._is_too_slow(check):
            check = self._with_fewer_draws(specimen, check, seconds)
            check = shrink_values(self.engine, check, time.monotonic() + seconds / 2)
            self._report(check, self._plainest(check), None, shrunk=True)

    def _with_fewer_draws(self, specimen: Specimen, cut: Check, seconds: float) -> Check:
        seed, choices = specimen.data_seed, specimen.choices
        chosen = chosen_again(self._sample, seed, choices) if choices else None
        if chosen is None:
            return cut
        whole = self._checks(trial := self._trial(chosen.instance))[-1]
        if not whole.failed:
            return cut
        self._is_early = self._is_screened_out(trial.case)
        self._hazards = hazards_of(trial.case.model, trial.data_sets[0])
        if self._is_early or not self._job.is_costly:
            seconds /= 2  # each try takes a tenth of the time
        best, smaller = self._shrunk(chosen, whole, time.monotonic() + seconds)
        smaller = self._fewest_nodes(smaller)
        is_same = manner_of(smaller) == manner_of(cut) and set(
            operators_in(smaller.case.model)
        ) <= set(operators_in(cut.case.model))
        self._tags = (best if is_same else chosen).instance.program.tags
        return smaller if is_same else cut

    def _may_fail_alike(self, trial: Trial) -> bool:
        if not hazards_of(trial.case.model, trial.data_sets[0]) <= self._hazards:
            return False
        return not self._is_early or self._is_screened_out(trial.case)
