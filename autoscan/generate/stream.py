"""The stream of distinct programs that a test, a campaign or `accept` draws."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from autoscan.generate.drawing import ChoiceSequence, Drawn, draw_again, draw_random
from autoscan.generate.features import Features, features_of
from autoscan.generate.scarce import ScarceDraws
from autoscan.ops.choices import Draw
from autoscan.programs.instance import Instance

Sample = Callable[[Draw, int], Instance]  # from the draw function, and the seed of the data

_PATIENCE = 400  # draws in a row that bring nothing new, before the strategy counts as used up
_TRIES_OF_A_PREFIX = 10  # the test may take no program that starts so
_TRIES_FOR_AN_ORDINARY = 12


@dataclass(frozen=True)
class DrawnProgram:
    """A program, and the choices that draw it again."""

    instance: Instance
    choices: ChoiceSequence

    @classmethod
    def of(cls, drawn: Drawn[Instance]) -> "DrawnProgram":
        return cls(drawn.value, drawn.choices)

    @functools.cached_property
    def features(self) -> Features:
        return features_of(self.instance)


def seed_from(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


def program_from(sample: Sample, data_seed: int, choices: ChoiceSequence) -> DrawnProgram | None:
    drawn = draw_again(lambda draw: sample(draw, data_seed), choices)
    return DrawnProgram.of(drawn) if drawn else None


def random_programs(
    sample: Sample,
    seed: int,
    flags: int = 0,
    *,
    rare_share: float = 0.0,
    persistent: bool = False,
) -> Iterator[DrawnProgram]:
    """Distinct ones, as they come. `flags` go into their data seeds.

    In `rare_share` of the draws, rare turns are common. If `persistent`, it goes on with a
    strategy that rejects nearly every draw.
    """
    random, taken, misses = Random(seed), set(), 0
    scarce = ScarceDraws(random)
    while misses < _PATIENCE and not scarce.is_hopeless:
        data_seed = random.getrandbits(32)
        seeded = functools.partial(_with_seed, sample, data_seed | flags)
        if persistent:
            drawn = scarce.draw(seeded)
        else:
            drawn = draw_random(seeded, random, favour_rare=data_seed < rare_share * 2**32)
        misses += 1
        if drawn and (key := repr(drawn.choices)) not in taken:
            taken.add(key)
            misses = 0
            yield DrawnProgram.of(drawn)


def swept_programs(
    sample: Sample,
    seed: int,
    prefixes: Sequence[ChoiceSequence],
    is_valid: Callable[[DrawnProgram], bool],
) -> Iterator[DrawnProgram]:
    """For each prefix, a valid program whose choices start with it, if a few tries find one."""
    random = Random(seed)
    for prefix in prefixes:
        for _ in range(_TRIES_OF_A_PREFIX):
            seeded = functools.partial(_with_seed, sample, random.getrandbits(32))
            drawn = draw_random(seeded, random, prefix=prefix)
            if drawn and is_valid(chosen := DrawnProgram.of(drawn)):
                yield chosen
                break


def _with_seed(sample: Sample, data_seed: int, draw: Draw) -> Instance:
    return sample(draw, data_seed)


def ordinary_first(programs: Iterator[DrawnProgram]) -> Iterator[DrawnProgram]:
    """The first program may be the only one, so it should compute on real data at run time."""
    first: list[DrawnProgram] = []
    for chosen in itertools.islice(programs, _TRIES_FOR_AN_ORDINARY):
        first.append(chosen)
        if all(_ordinariness(chosen)):
            break
    if first:
        yield first.pop(first.index(max(first, key=_ordinariness)))
    yield from first
    yield from programs


def _ordinariness(chosen: DrawnProgram) -> tuple[bool, ...]:
    program = chosen.instance.program
    shapes = [tensor.shape for tensor in program.inputs.values()]
    return (
        bool(shapes) and not any(0 in tensor.shape for tensor in program.tensors.values()),
        all(tensor.data is None for tensor in program.inputs.values()),
        any(math.prod(size if isinstance(size, int) else 2 for size in s) > 8 for s in shapes),
        chosen.instance.opset <= 22,  # few backends have the later ones
    )
