"""What an execution provider must be told, for it to compute in the place's precision."""

from typing import Any

from autoscan.places import Place, PrecisionType, Table

_TENSORRT_MODES = {PrecisionType.FP16: "trt_fp16_enable", PrecisionType.BF16: "trt_bf16_enable"}


def provider_settings(provider: str, table: Table, place: Place) -> dict[str, Any]:
    """Arguments of `open_session`. The table's own `options` win."""
    options: dict[str, Any] = {}
    environment = {}
    # Since Ampere, NVIDIA's libraries round the factors of fp32 products to 10 bits unasked.
    is_exact = "tf32" not in table.allow
    if provider == "CUDAExecutionProvider" and is_exact:
        options["use_tf32"] = 0
    if provider == "TensorrtExecutionProvider":
        if is_exact:
            environment["NVIDIA_TF32_OVERRIDE"] = "0"  # this provider has no option for it
        if mode := _TENSORRT_MODES.get(place.precision):  # on others it would lower fp32 layers
            options[mode] = True
    options |= table.settings["options"]
    return {"provider": provider, "provider_options": options, "environment": environment}
