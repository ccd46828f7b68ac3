"""Evidence, read from the kernel launches of a run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from autoscan.backends.opencl.devices import has_threads
from autoscan.backends.protocol import Evidence
from autoscan.backends.tvm.opencl.runtime import CHANNEL_TYPES, Launch
from autoscan.places import Place


def thread_evidence(device: Any, launches: Sequence[Launch] | None, asked: int) -> Evidence:
    """`launches` is None under TVM's own runtime, which always takes the whole device."""
    if not has_threads(device) or launches == []:
        return Evidence(not_applicable=("threads",))
    units = launches[0].compute_units if launches else device.max_compute_units
    fallback = {} if units == asked else {"threads": f"{units} ran instead of {asked}"}
    return Evidence(fallback, facts={"threads": units})


def with_images(built: Evidence, place: Place, images: Mapping[str, Sequence[Any]]) -> Evidence:
    """`built` tells how tensors were packed, and `images` what each kernel was given."""
    if "layout" in built.fallback or "layout" in built.not_applicable:
        return built
    wanting = built.facts["kernels_wanting_images"]
    # TVM makes f_kernel, f_kernel_1 and so on of the function f.
    served = {re.sub(r"_kernel(_\d+)?$", "", name) for name, given in images.items() if given}
    facts = {**built.facts, "layout": "nchw4c", "images": {k: v for k, v in images.items() if v}}
    why = next(iter(built.facts.get("unscheduled", ())), None)
    if not why and (missed := [name for name in wanting if name not in served]):
        why = f"{', '.join(missed)} got no image"
    if not wanting and place.precision.dtype_name not in CHANNEL_TYPES:
        why = f"TVM has no texture of {place.precision}"
    if why:
        return replace(
            built, facts=facts, fallback={**built.fallback, "layout": f"buffers ran: {why}"}
        )
    if not wanting:
        return replace(built, facts=facts, not_applicable=(*built.not_applicable, "layout"))
    return replace(built, facts=facts | {"layout": place.layout.value})
