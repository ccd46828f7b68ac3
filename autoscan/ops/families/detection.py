"""Regions of interest and non-maximum suppression."""

import numpy as np

from autoscan.ops import DoesNotFit, NodeBuilder, Tensor, spec
from autoscan.programs.data import Shape, Values
from autoscan.values import Array

_MAX_EXTENT = 32


def _feature_map(node: NodeBuilder) -> Tensor:
    draw = node.draw
    if node.is_free:
        extents = [draw.size(1, _MAX_EXTENT) + draw.one_of([0, 3]) for _ in range(2)]
        return node.input("X", [draw.integer(1, 3), draw.integer(1, 4), *extents])
    x = node.input("X", rank=4, min_size=1)
    if max(x.shape) > _MAX_EXTENT:
        raise DoesNotFit("half precision could not tell the positions apart")
    return x


def _regions(node: NodeBuilder, x: Tensor, *, with_batch: bool) -> tuple[int, Values]:
    """A count, and rows of x1, y1, x2, y2 on a lattice, so that scaling them is exact."""
    draw = node.draw
    scale = node.maybe("spatial_scale", [1.0, 0.5, 0.25, 2.0, 0.0625], 1.0)
    overhang = 3 if draw.chance(0.25) else 0
    steps = draw.one_of([4, 1])
    node.note("regions reach outside", overhang > 0)
    node.note("fractional regions", steps > 1)
    last = np.array([x.shape[3], x.shape[2]]) - 1 + overhang

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        corners = rng.integers(-overhang * steps, last * steps, (shape[0], 2, 2), endpoint=True)
        regions = np.sort(corners, axis=1).reshape(-1, 4) / (steps * scale)
        batches = rng.integers(x.shape[0], size=(shape[0], 1))
        return np.hstack([batches, regions]) if with_batch else regions

    return 0 if draw.chance(0.04) else draw.size(1, 9), Values(sampler=sample)


@spec("RoiAlign", is_slow_to_compile=True)
def roi_align(node: NodeBuilder) -> None:
    x = _feature_map(node)
    count, regions = _regions(node, x, with_batch=False)
    node.input("rois", [count, 4], values=regions)
    node.input("batch_indices", [count], values=Values(low=0, high=x.shape[0] - 1))
    node.maybe("mode", ["avg", "max"], "avg")
    node.maybe("output_height", [1, 2, 3, 4, 7], 1)
    node.maybe("output_width", [1, 2, 3, 4, 7], 1)
    node.maybe("sampling_ratio", [0, 1, 2, 3], 0)
    node.maybe("coordinate_transformation_mode", ["half_pixel", "output_half_pixel"], "")


@spec("MaxRoiPool", is_slow_to_compile=True)
def max_roi_pool(node: NodeBuilder) -> None:
    count, regions = _regions(node, _feature_map(node), with_batch=True)
    node.input("rois", [count, 5], values=regions)
    node.set("pooled_shape", [node.draw.one_of([1, 2, 3, 4, 7]) for _ in range(2)])


def _boxes(*, centred: bool, flipped: bool, least_size: int) -> Values:
    """Crowded, and on a lattice: areas are exact, and overlaps meet a threshold exactly."""

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        starts = rng.integers(-2, 5, (*shape[:2], 2))
        sizes = rng.integers(least_size, 6, starts.shape)
        if centred:
            return np.concatenate([starts + sizes / 2, sizes], axis=-1)
        swap = flipped & (rng.random(starts.shape) < 0.4)
        return np.concatenate([starts + sizes * swap, starts + sizes * ~swap], axis=-1)

    return Values(sampler=sample)


def _scores(*, signed: bool) -> Values:
    """All differ, as the order of equal scores is open. None equals a threshold."""

    def sample(rng: np.random.Generator, shape: Shape) -> Array:
        ranks = rng.random(shape).argsort(axis=-1)
        scores = (ranks + rng.uniform(0.1, 0.9, shape)) / max(shape[-1], 1)
        return 2 * scores - 1 if signed else scores

    return Values(sampler=sample)


@spec(
    "NonMaxSuppression",
    stays_small="the reference compares each pair of boxes in Python",
    is_slow_to_compile=True,
)
def non_max_suppression(node: NodeBuilder) -> None:
    draw = node.draw
    batch, classes = draw.one_of([1, 1, 2, 3]), draw.one_of([1, 1, 2, 3])
    count = 0 if draw.chance(0.03) else draw.size(1, 65)
    centred = bool(node.maybe("center_point_box", [0, 1], 0))
    flipped, flat, signed = not centred and draw.chance(0.2), draw.chance(0.15), draw.chance(0.2)
    node.note("corners in either order", flipped)
    node.note("boxes without area", flat)
    node.note("negative scores", signed)
    boxes = _boxes(centred=centred, flipped=flipped, least_size=0 if flat else 1)
    node.input("boxes", [batch, count, 4], values=boxes)
    node.input("scores", [batch, classes, count], values=_scores(signed=signed))
    # The text calls them scalars; ONNX's own tests, and so most models, use vectors of one.
    shape = [1] if draw.chance() else []
    settings: dict[str, tuple[float, list[float]]] = {
        "max_output_boxes_per_class": (0.93, [1, 2, 3, 5, count, count + 3, 0, 2**63 - 1]),
        "iou_threshold": (0.8, [0.5, 0.25, 0.125, 0.75, 0.0, 1.0]),
        "score_threshold": (0.6, [0.0, 0.25, 0.5, -0.5, 2.0]),
    }
    for name, (probability, options) in settings.items():
        if draw.chance(probability):
            node.literal(name, np.reshape(draw.one_of(options), shape))
