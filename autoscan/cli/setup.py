"""Make targets runnable, without root."""

import argparse
import functools
import sys
from pathlib import Path

from autoscan.backends.extras import has_tvm, not_installed
from autoscan.backends.tools.recipes import DEFAULT_TARGETS, recipes_for
from autoscan.backends.tools.store import SetupError
from autoscan.places import load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help=f"default: {' '.join(DEFAULT_TARGETS)}, or only host without TVM; "
        "on request: arm.ort opencl.intel opencl.oclgrind",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a places.toml")


def run(arguments: argparse.Namespace) -> int:
    targets = arguments.targets or (DEFAULT_TARGETS if has_tvm() else ["host"])
    recipes = recipes_for(targets, load_config(arguments.config))
    failed = []
    for name, recipe in recipes.items():
        say = functools.partial(_say, name)
        try:
            say(f"ready ({recipe(say)})")
        except (SetupError, OSError) as error:
            failed.append(name)
            print(f"{name}: FAILED: {error}", file=sys.stderr, flush=True)
    if not has_tvm():
        print(f"Operator tests on x86, arm and opencl need TVM. {not_installed('tvm')}")
    if failed:
        ready = [name for name in recipes if name not in failed]
        print(
            f"Not set up: {', '.join(failed)}. Ready: {', '.join(ready) or 'none'}. "
            f"To try again: autoscan setup {' '.join(failed)}",
            file=sys.stderr,
        )
    return 1 if failed else 0


def _say(name: str, line: str) -> None:
    print(f"{name}: {line}", flush=True)
