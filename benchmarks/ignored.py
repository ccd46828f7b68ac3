"""How many of the faults "ignores this attribute" and "ignores this optional input" are caught.

Each is planted in ONNX Runtime, and the operator's first item on host runs as in the default run.
One that survives counts unless it changes none of 400 other random programs either.
"""

import argparse
import contextlib
import itertools
import json
import os
import tempfile
from pathlib import Path

import onnx
from suite import operator_tests

from autoscan import Place
from autoscan.backends.ort import OrtBackend
from autoscan.engine.core import Engine
from autoscan.engine.result import Result
from autoscan.generate.stream import random_programs
from autoscan.generate.trials import AIMED, TrialFactory
from autoscan.ops import spec_of
from autoscan.places import load_config
from autoscan.places.sampling import Depth
from autoscan.programs.domains import operator_of
from autoscan.programs.models import opset_in
from autoscan.programs.schemas import schema_of
from autoscan.records.checks import Verdict
from autoscan.runners.scan import Settings
from autoscan.testing.base import Item, ScanFailed

OTHER_PROGRAMS = 400


class Ignoring(OrtBackend):
    def compile(self, model, place, options):
        operator, name = json.loads((self.table.folder / "fault.json").read_text())
        for node in model.graph.node:
            if operator_of(node) == operator and (schema := schema_of(operator, opset_in(model))):
                ignore(node, name, schema)
        return super().compile(model, place, options)


def ignore(node, name, schema):
    if name in schema.attributes and not schema.attributes[name].required:
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend(kept)
    for position, formal in enumerate(schema.inputs[: len(node.input)]):
        if formal.name == name and formal.optional:
            node.input[position] = ""
    while node.input and not node.input[-1]:
        node.input.pop()


def settings_of(spec):
    schemas = spec.schemas.values()
    attributes = {n for s in schemas for n, a in s.attributes.items() if not a.required}
    return sorted(attributes | {f.name for s in schemas for f in s.inputs if f.optional})


def is_caught(engine, operator, place, settings):
    test, result = operator_tests()[operator].test_class(), Result(operator, place)
    test.start_item(Item(engine, settings, result, 10, False, depth=Depth.FULL))
    with contextlib.suppress(ScanFailed):
        test.test()
    return bool(result.failures)


def changes_a_result(engine, intact, spec, place):
    recipe = TrialFactory(place)

    def sample(draw, seed):
        return recipe.instance(spec.draw_program(draw, place.precision), seed)

    for chosen in itertools.islice(random_programs(sample, 1, AIMED), OTHER_PROGRAMS):
        trial = recipe.trial(chosen.instance)
        for inputs in trial.data_sets:
            if not engine.judge(trial.case, place, inputs).failed:
                continue
            if intact.judge(trial.case, place, inputs).verdict is Verdict.MATCH:
                return onnx.printer.to_text(trial.case.model.graph.node[0])
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=list(operator_tests()))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    caught = survived = harmless = left_out = 0
    with tempfile.TemporaryDirectory() as name, Engine(load_config()) as intact:
        folder = Path(name)
        os.environ["AUTOSCAN_CACHE"] = str(folder / "cache")
        (folder / "places.toml").write_text('[host]\nbackend = "ignored:Ignoring"\n')
        settings = Settings(folder, arguments.seed, shrink_seconds=0)
        with Engine(load_config(folder / "places.toml")) as engine:
            for operator in arguments.operators:
                spec = spec_of(operator)
                place = Place("host", spec.precisions[0])
                for setting in settings_of(spec):
                    if {f"{setting} given", f"{setting} at run time"} & spec.omits.keys():
                        left_out += 1
                        print(f"not drawn: {operator}'s {setting}", flush=True)
                        continue
                    (folder / "fault.json").write_text(json.dumps([spec.op, setting]))
                    engine.pool.restart(place)
                    if is_caught(engine, operator, place, settings):
                        caught += 1
                    elif node := changes_a_result(engine, intact, spec, place):
                        survived += 1
                        print(f"SURVIVED {operator} ignores {setting}: {node}", flush=True)
                    else:
                        harmless += 1
                        print(f"harmless {operator} ignores {setting}", flush=True)
    print(f"Caught {caught} of {caught + survived}; {harmless} more change no result.")
    print(f"The specs draw no program for {left_out} others, and say why.")


if __name__ == "__main__":
    main()
