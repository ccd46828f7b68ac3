"""PyTorch models as their teams export them, and copies with a fault in the export.

It needs torch, transformers and onnxscript. `--against torch_models:NAME` calls a source.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

Axes = dict[int, str]
ROWS: Axes = {0: "batch", 1: "sequence"}
Wrapper = Callable[..., Any]


@dataclass(frozen=True)
class Source:
    """`call` takes the network, then the inputs. `inputs` has an example and the open axes."""

    load: Callable[[], Any]
    call: Wrapper
    inputs: dict[str, tuple[Any, Axes]]


class Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any, call: Wrapper) -> None:
        super().__init__()
        self.model, self._call = network, call

    def forward(self, *inputs: Any) -> Any:
        return self._call(self.model, *inputs)


def pretrained(name: str, kind: str = "AutoModel", part: str = "", **config: Any) -> Any:
    def load() -> Any:
        loaded = getattr(transformers, kind).from_pretrained(
            name, attn_implementation="eager", **config
        )
        return getattr(loaded, part) if part else loaded

    return load


def with_cache(model: Any, ids: Any, mask: Any, *past: Any) -> Any:
    cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
    result = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
    layers = result.past_key_values.layers
    return result.logits, *(tensor for layer in layers for tensor in (layer.keys, layer.values))


def encode(model: Any, x: Any) -> Any:
    return (model(x).last_hidden_state,)


def encode_text(model: Any, ids: Any, mask: Any) -> Any:
    return (model(input_ids=ids, attention_mask=mask).last_hidden_state,)


def decode(model: Any, ids: Any, encoded: Any) -> Any:
    mask = torch.ones_like(ids)  # without one, the older exporter meets an operator that it lacks
    return (model(ids, mask, encoder_hidden_states=encoded, use_cache=False).last_hidden_state,)


def translate(model: Any, ids: Any, mask: Any, answer: Any) -> Any:
    return (model(ids, mask, decoder_input_ids=answer, use_cache=False).logits,)


def tokens(length: int) -> Any:
    return torch.ones(2, length, dtype=torch.int64)


def small_convnet() -> Any:
    """Small, with what a transformer lacks: batch statistics, dropout and a resize."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, padding=1),
        torch.nn.BatchNorm2d(8),
        torch.nn.ReLU(),
        torch.nn.Upsample(scale_factor=2, mode="bilinear"),
        torch.nn.Conv2d(8, 4, 3, padding=1),
    )
    layers(torch.randn(4, 3, 8, 8))  # leaves running statistics
    return layers


TEXT = {"input_ids": (tokens(8), ROWS), "attention_mask": (tokens(8), ROWS)}
PAST = {
    f"past_key_values.{layer}.{part}": (torch.zeros(2, 12, 5, 64), {0: "batch", 2: "past"})
    for layer in range(6)
    for part in ("key", "value")
}
IMAGE = {"pixel_values": (torch.zeros(2, 3, 56, 70), {0: "batch", 2: "height", 3: "width"})}
MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
SOURCES = {
    "distilgpt2": Source(
        pretrained("distilbert/distilgpt2", "AutoModelForCausalLM"),
        with_cache,
        TEXT | {"attention_mask": (tokens(13), {0: "batch", 1: "total"})} | PAST,
    ),
    "whisper_encoder": Source(
        pretrained(WHISPER, part="encoder"),
        encode,
        {"input_features": (torch.zeros(1, 80, 3000), {})},
    ),
    "whisper_decoder": Source(
        pretrained(WHISPER, part="decoder"),
        decode,
        {
            "input_ids": (tokens(8), ROWS),
            "encoder_hidden_states": (torch.zeros(2, 20, 384), {0: "batch", 1: "frames"}),
        },
    ),
    "t5": Source(
        pretrained("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
        translate,
        TEXT | {"decoder_input_ids": (tokens(5), {0: "batch", 1: "answer"})},
    ),
    "dinov2": Source(pretrained("facebook/dinov2-small"), encode, IMAGE),
    # Two layers show a fault as well as all do.
    "short_dinov2": Source(pretrained("facebook/dinov2-small", num_hidden_layers=2), encode, IMAGE),
    "short_minilm": Source(pretrained(MINILM, num_hidden_layers=2), encode_text, TEXT),
    "convnet": Source(small_convnet, lambda model, x: (model(x),), IMAGE),
}


def setting(kind: type, **values: Any) -> Callable[[Any], None]:
    def change(traced: Any) -> None:
        for module in traced.modules():
            if isinstance(module, kind):
                vars(module).update(values)

    return change


def calling(call: Wrapper) -> Callable[[Any], None]:
    return lambda traced: vars(traced).update(_call=call)


def baked_length(model: Any, ids: Any, mask: Any) -> Any:
    (hidden,) = encode_text(model, ids, mask)
    return (hidden.reshape(hidden.shape[0], int(ids.shape[1]), 384),)


def baked_slice(model: Any, ids: Any, mask: Any) -> Any:
    """Right at the default size, and at every shorter one."""
    return encode_text(model, ids[:, :32], mask[:, :32])


def dropped_mask(model: Any, ids: Any, mask: Any) -> Any:
    return encode_text(model, ids, mask.clamp(min=1))


def tanh_gelu(traced: Any) -> None:
    for layer in traced.model.encoder.layer:
        layer.intermediate.intermediate_act_fn = torch.nn.GELU("tanh")


def half_weights(traced: Any) -> None:
    traced.half().float()


# The source, and what is done to it before the export.
FAULTS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "epsilon_1e-5_for_1e-6": ("short_dinov2", setting(torch.nn.LayerNorm, eps=1e-5)),
    "epsilon_1e-5_for_1e-12": ("short_minilm", setting(torch.nn.LayerNorm, eps=1e-5)),
    "baked_length": ("short_minilm", calling(baked_length)),
    "baked_slice": ("short_minilm", calling(baked_slice)),
    "dropped_mask": ("short_minilm", calling(dropped_mask)),
    "dropout_in_training": ("short_minilm", lambda traced: traced.train()),
    "tanh_gelu": ("short_minilm", tanh_gelu),
    "weights_saved_in_fp16": ("convnet", half_weights),
    "batch_norm_in_training": ("convnet", lambda traced: traced.train()),
    "align_corners": ("convnet", setting(torch.nn.Upsample, align_corners=True)),
}


def export(name: str, path: Path, *, dynamo: bool) -> None:
    """Of a source or of a fault."""
    origin, change = FAULTS.get(name, (name, lambda _: None))
    source = SOURCES[origin]
    traced = Traced(source.load(), source.call).eval()
    change(traced)
    examples = tuple(example for example, _ in source.inputs.values())
    axes = {name: own for name, (_, own) in source.inputs.items()}
    options: dict[str, Any] = {"dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    if not dynamo:
        mode = torch.onnx.TrainingMode.PRESERVE
        options = {"dynamic_axes": axes, "training": mode, "opset_version": 17}
    elif not any(axes.values()):
        del options["dynamic_shapes"]
    torch.onnx.export(
        traced, examples, path, input_names=list(axes), dynamo=dynamo, verbose=False, **options
    )


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    if name not in SOURCES:
        raise AttributeError(name)
    traced = Traced(SOURCES[name].load(), SOURCES[name].call).eval()
    return lambda *inputs: list(traced(*map(torch.from_numpy, inputs)))
