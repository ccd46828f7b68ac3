"""What was checked in a model, and how its error grows, for the terminal."""

import itertools
from collections import Counter
from typing import Any

from autoscan.report.results import Record
from autoscan.text import aligned, counted, printable

_MAX_GROUPS, _MAX_NAMES, _MAX_LAYERS = 12, 3, 10
_DECIBELS_PER_MARK = 5


def model_summary(record: Record) -> list[str]:
    """Empty where the table's row says it all."""
    details = [*_unchecked(record), *_wrong(record), *_growth(record.get("layers", []))]
    if not details:
        return []
    nodes, segments = record["nodes"], record.get("segments", 0)
    head = f"{record['place']}: {nodes['compared']:,} of {nodes['total']:,} nodes compared"
    return ["", f"{head}, in {counted(segments, 'segment')}.", *map(printable, details)]


def unchecked_groups(record: Record) -> list[tuple[str, str]]:
    """The nodes that were not compared, by cause: which they are, and why with what to do."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for node in record.get("unchecked_nodes", ()):
        own = node["op"] if node["kind"] in ("unsupported", "failed", "open") else node["reason"]
        groups.setdefault((node["kind"], own), []).append(node)
    described = []
    for nodes in groups.values():
        ops = ", ".join(f"{n} {op}" for op, n in Counter(n["op"] for n in nodes).most_common(6))
        names = ", ".join(node["name"] for node in nodes[:_MAX_NAMES])
        which = f"{ops} ({names}{', …' * (len(nodes) > _MAX_NAMES)})"
        described.append((which, f"{nodes[0]['reason'].rstrip('.')}. {nodes[0]['advice']}"))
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


def _wrong(record: Record) -> list[str]:
    wrong = record.get("wrong_segments", [])
    if len(wrong) <= bool(record["failures"]):
        return []
    names = ", ".join(f"{node['name']} ({node['op']})" for node in wrong[:_MAX_NAMES])
    more = f" and {len(wrong) - _MAX_NAMES} more" * (len(wrong) > _MAX_NAMES)
    ending = "" if record["failures"] else " The outputs decide here, and they pass."
    return [f"  Outside their own bounds: the segments that end in {names}{more}.{ending}"]


def _levels(layers: list[dict[str, Any]]) -> list[float]:
    return [-999.0 if layer["snr_db"] is None else layer["snr_db"] for layer in layers]


def steepest_falls(layers: list[dict[str, Any]]) -> dict[int, float]:
    """By index: how far those layers take the SNR below its lowest so far."""
    lowest = list(itertools.accumulate(_levels(layers), min))
    falls = {index: lowest[index - 1] - lowest[index] for index in range(1, len(layers))}
    steepest = sorted((i for i in falls if falls[i] >= 3), key=falls.__getitem__)[-3:]
    return {index: falls[index] for index in steepest}


def _growth(layers: list[dict[str, Any]]) -> list[str]:
    """Some evenly spaced layers, and those at which the SNR falls most."""
    if len(layers) < 2:
        return []
    levels, steepest = _levels(layers), steepest_falls(layers)
    count = _MAX_LAYERS - len(steepest)
    shown = {*steepest, *(round(n * (len(layers) - 1) / (count - 1)) for n in range(count))}
    rows = [["SNR", "", "layer", ""]]
    for index in sorted(shown):
        layer, level = layers[index], levels[index]
        is_finite = layer["snr_db"] is not None
        fall = f"falls by {steepest[index]:.0f} dB" if is_finite and index in steepest else ""
        bar = "#" * min(32, max(0, round(level / _DECIBELS_PER_MARK)))
        snr = f"{level:5.1f} dB" if is_finite else "not finite"
        rows.append([snr, bar, f"{layer['name']} ({layer['op']})", fall])
    return [f"  {line}" for line in aligned(rows)]
