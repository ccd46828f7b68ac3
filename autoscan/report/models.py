"""What was checked in a model, and how its error grows, for the terminal."""

import itertools
from collections import Counter
from collections.abc import Sequence

from autoscan.records.models import BaseDifference, Layer, Node, UncheckedNode
from autoscan.records.results import Record
from autoscan.text import abridged, aligned, counted, printable

_MAX_GROUPS, _MAX_NAMES, _MAX_LAYERS, _MAX_RANKED = 12, 3, 10, 5
_DECIBELS_PER_MARK = 5


def model_summary(record: Record) -> list[str]:
    """Empty where the table's row says it all."""
    details = [*_unchecked(record), *_wrong(record), *_growth(record), *_added(record)]
    if details and (nodes := record.nodes):
        head = f"{record.place}: {nodes.compared:,} of {nodes.total:,} nodes compared"
        details = ["", f"{head}, in {counted(record.segments, 'segment')}.", *details]
    return list(map(printable, [*details, *_against_base(record)]))


def unchecked_groups(record: Record) -> list[tuple[str, str]]:
    """The nodes that were not compared, by cause: which they are, and why with what to do."""
    groups: dict[tuple[str, str], list[UncheckedNode]] = {}
    for node in record.unchecked_nodes:
        own = node.op if node.kind in ("unsupported", "failed", "open") else node.reason
        groups.setdefault((node.kind, own), []).append(node)
    described = []
    for nodes in groups.values():
        ops = ", ".join(f"{n} {op}" for op, n in Counter(n.op for n in nodes).most_common(6))
        names = ", ".join(node.name for node in nodes[:_MAX_NAMES])
        which = f"{ops} ({names}{', …' * (len(nodes) > _MAX_NAMES)})"
        described.append((which, f"{nodes[0].reason.rstrip('.')}. {nodes[0].advice}"))
    return described


def _unchecked(record: Record) -> list[str]:
    groups = unchecked_groups(record)
    lines = [
        line
        for which, why in groups[:_MAX_GROUPS]
        for line in (f"  Not compared: {which}", f"    {why}")
    ]
    more = len(groups) - _MAX_GROUPS
    return lines + [f"  results.json lists the nodes of {more} more causes."] * (more > 0)


def _named(node: Node) -> str:
    return f"{node.name} ({node.op})"


def _wrong(record: Record) -> list[str]:
    if len(record.wrong_segments) <= bool(record.failures):
        return []
    names = abridged(list(map(_named, record.wrong_segments)), _MAX_NAMES)
    ending = "" if record.failures else " The outputs decide here, and they pass."
    return [f"  Outside their own bounds: the segments that end in {names}.{ending}"]


def _levels(layers: Sequence[Layer]) -> list[float]:
    return [-999.0 if layer.snr_db is None else layer.snr_db for layer in layers]


def steepest_falls(layers: Sequence[Layer]) -> dict[int, float]:
    """By index: how far those layers take the SNR below its lowest so far."""
    lowest = list(itertools.accumulate(_levels(layers), min))
    falls = {index: lowest[index - 1] - lowest[index] for index in range(1, len(layers))}
    steepest = sorted((i for i in falls if falls[i] >= 3), key=falls.__getitem__)[-3:]
    return {index: falls[index] for index in steepest}


def _row(layer: Layer) -> list[str]:
    if layer.snr_db is None:
        return ["not finite", "", _named(layer)]
    bar = "#" * min(32, max(0, round(layer.snr_db / _DECIBELS_PER_MARK)))
    return [f"{layer.snr_db:5.1f} dB", bar, _named(layer)]


def _growth(record: Record) -> list[str]:
    """Some evenly spaced layers, and those at which the SNR falls most."""
    if len(layers := record.layers) < 2 or record.added_errors:
        return []
    steepest = steepest_falls(layers)
    count = _MAX_LAYERS - len(steepest)
    shown = {*steepest, *(round(n * (len(layers) - 1) / (count - 1)) for n in range(count))}
    rows = [["SNR", "", "layer", ""]]
    for index in sorted(shown):
        has_fallen = layers[index].snr_db is not None and index in steepest
        rows.append(
            [*_row(layers[index]), f"falls by {steepest[index]:.0f} dB" if has_fallen else ""]
        )
    return [f"  {line}" for line in aligned(rows)]


def _added(record: Record) -> list[str]:
    if not (layers := record.added_errors):
        return []
    rows = aligned(map(_row, layers[:_MAX_RANKED]))
    median = _levels(layers)[len(layers) // 2]
    more = f"and {len(layers) - _MAX_RANKED:,} more; the median is {median:.0f} dB"
    return [
        f"  The layers of {record.against} whose copies add the most error, from true operands:",
        *(f"  {line}" for line in (*rows, *[more] * (len(layers) > _MAX_RANKED))),
    ]


def _against_base(record: Record) -> list[str]:
    if not (record.base_differences or record.base_failure):
        return []
    lines = [f"The base gives no result, but {record.base_failure}"] * bool(record.base_failure)
    differences = [d for d in record.base_differences if d.differing or d.elements is None]
    if differences:
        header = ["output", "differing", "largest", "SNR", "new to float64", "base to float64", ""]
        lines += aligned([header, *map(_base_row, differences[:_MAX_LAYERS])])
    if same := len(record.base_differences) - len(differences):
        lines.append(f"Equal in every element: {counted(same, 'output')}.")
    head = f"{record.place}: {record.backend} against the base, {record.base}."
    return ["", head, *(f"  {line}" for line in lines)]


def _base_row(difference: BaseDifference) -> list[str]:
    levels = difference.snr_db, difference.new_snr_db, difference.base_snr_db
    is_alike, largest = difference.elements is not None, difference.largest
    return [
        difference.output,
        f"{difference.differing:,} of {difference.elements:,}" if is_alike else "the shapes",
        "-" if not is_alike else "not finite" if largest is None else f"{largest:.2g}",
        *("-" if level is None else f"{level:.0f} dB" for level in levels),
        f"with {difference.data_set}" * bool(difference.data_set),
    ]
