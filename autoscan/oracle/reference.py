"""Turns a model and its inputs into an expectation."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from autoscan.oracle.bounds import SecondLook, errors_are_independent
from autoscan.oracle.budget import Budget, Limits
from autoscan.oracle.corrections import Undefined
from autoscan.oracle.errors import OverLimit, ReferenceFailure
from autoscan.oracle.estimate import Datum, Estimate, Possible, each, exact
from autoscan.oracle.functions import inlined
from autoscan.oracle.graph import Graph, all_nodes
from autoscan.oracle.inference import Inferred, infer_outputs
from autoscan.oracle.origins import Origins
from autoscan.oracle.precision import any_set, is_real, is_text, real
from autoscan.oracle.results import Expectation, Expected
from autoscan.oracle.step import Evaluation
from autoscan.values import Array, Feeds, Value


@contextlib.contextmanager
def evaluating(run: Evaluation) -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), run.budget.enforced():
        yield


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {("" if o.domain == "ai.onnx" else o.domain): o.version for o in model.opset_import}


class Reference:
    """A model, prepared once for any number of input sets."""

    def __init__(self, model: onnx.ModelProto, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()  # of each evaluation; the engine sets those of the place
        self._model = model
        self._names = [info.name for info in model.graph.output]

    @functools.cached_property
    def _independent(self) -> bool:
        return errors_are_independent(node.op_type for node in all_nodes(self._model.graph))

    @functools.cached_property
    def _graph(self) -> Graph:
        model = inlined(self._model)
        return Graph(model.graph, opsets_of(model))

    def inference(self, inputs: Feeds) -> Callable[[], list[Inferred]]:
        """Asks shape inference about the outputs, which only a disagreement needs."""
        return functools.partial(infer_outputs, self._model, inputs)

    def expect(
        self,
        inputs: Feeds,
        *,
        bounded: bool = True,
        errors: Mapping[str, Any] | None = None,
        allow: Collection[str] = (),
        closely: bool = False,
    ) -> Expectation:
        """`errors` names tensors that a backend is taken to read that inexactly.

        `closely` is for the second look, which `compare` takes by itself where it is needed.
        """
        infer = self.inference(inputs)
        settings: dict[str, Any] = {"errors": errors or {}, "allow": allow}
        look = SecondLook(closely)
        run = Evaluation(
            bounded, self._independent, budget=Budget(self.limits), look=look, **settings
        )
        origins = Origins(self._model.graph, inputs)
        try:
            with evaluating(run):
                outputs = self._graph.evaluate(_exact(inputs), run, observe=origins.observe)
                expected = list(map(expected_of, outputs, map(origins.explain, self._names)))
        except Undefined as error:
            reason = f"the spec leaves this run undefined ({error})"
            return Expectation(self._names, disputed=reason, undefined=True)
        except OverLimit as error:
            return Expectation(self._names, [], str(error), undefined=True, exceeded=self.limits)
        except ReferenceFailure as error:
            return Expectation(
                self._names, disputed=str(error), infer=infer, blames_nan=origins.are_ordinary
            )
        again = functools.partial(_look_again, self._model, self.limits, inputs, settings)
        return Expectation(
            self._names,
            expected,
            disputed=next(iter(run.doubts), None),
            from_spec=run.from_spec,
            convention=run.convention,
            sizes_are_open=run.sizes_are_open,
            objection=next(iter(run.objections), None),
            infer=infer,
            look_again=again if look.reach and not closely else None,
            reach=look.reach,
        )

    def trace(self, inputs: Feeds) -> dict[str, Value]:
        """Every top-level value in its declared type, up to the node where the reference fails."""
        values: dict[str, Value] = dict(inputs)

        def keep(name: str, datum: Datum) -> None:
            values[name] = each(lambda item: item.value, datum)

        run = Evaluation(bounded=False, budget=Budget(self.limits))
        # `expect` gives the reason.
        with contextlib.suppress(Undefined, ReferenceFailure), evaluating(run):
            self._graph.evaluate(_exact(inputs), run, observe=keep)
        return values


def _look_again(
    model: onnx.ModelProto, limits: Limits, inputs: Feeds, settings: dict[str, Any]
) -> Expectation:
    """It takes no `Reference`, so that an expectation can be pickled."""
    return Reference(model, limits).expect(inputs, closely=True, **settings)


def _exact(inputs: Feeds) -> dict[str, Datum]:
    return {name: exact(value) for name, value in inputs.items()}


def expected_of(datum: Datum, origin: str) -> Expected | list[Expected] | None:
    if datum is None:
        return None
    if isinstance(datum, list):
        return [_stored(item) for item in datum]
    return _stored(datum, origin)


@functools.lru_cache(1024)
def _zeros(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """A bound and a mask, as read-only views of one element."""
    return np.broadcast_to(0.0, shape), np.broadcast_to(False, shape)


def _stored(estimate: Estimate, origin: str = "") -> Expected:
    """Tells an estimate's bound from its mask."""
    value, possible = estimate.value, estimate.possible
    error = estimate.error if estimate.stored_error is None else estimate.stored_error
    if error is None:
        bound, mask = _zeros(value.shape)
    elif is_real(estimate.dtype):
        mask = np.asarray(np.isinf(error))
        unbounded = mask | ~np.isfinite(value)
        bound = np.where(unbounded, 0.0, error) if any_set(unbounded) else error
    else:
        mask = np.asarray(np.isinf(error) if estimate.quantised else error > 0)
        bound = np.where(mask, 0.0, error)
        if possible is None and not estimate.quantised and not is_text(estimate.dtype):
            possible = Possible(real(value) - error, real(value) + error)  # it may have flipped
    return Expected(
        value,
        bound,
        mask,
        estimate.signed_zeros,
        estimate.quantised,
        estimate.step,
        estimate.scattered,
        estimate.law,
        possible,
        estimate.max_gain,
        origin,
        estimate.keys,
    )
