"""The autoscan command. Each module here is one subcommand, and its docstring is the help."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from autoscan.errors import UsageError, is_out_of_space
from autoscan.records.output import DEFAULT_OUT, invalidate

COMMANDS = (
    "setup",
    "places",
    "scan",
    "accept",
    "check",
    "precision",
    "replay",
    "bisect",
    "fuzz",
    "conformance",
    "report",
    "known",
)
INTERRUPTED = 130
# The commands that write a run's results, and where to if --out does not say.
_OUTPUT_FOLDERS = {**dict.fromkeys(("check", "fuzz", "conformance"), DEFAULT_OUT), "replay": None}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 nothing failed, 1 something did, 2 a wrong call or nothing compared."""
    words = list(sys.argv[1:] if argv is None else argv)
    _invalidate_earlier_results(words)
    parser = argparse.ArgumentParser(prog="autoscan", description="Test ONNX programs on places.")
    parser.add_argument("--version", action="version", version=metadata.version("autoscan-matrix"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    modules = {}
    for name in words[:1] if words and words[0] in COMMANDS else COMMANDS:
        module = modules[name] = importlib.import_module(f"autoscan.cli.{name}")
        description = module.__doc__ or ""
        module.add_arguments(
            commands.add_parser(name, help=description.partition("\n")[0], description=description)
        )
    if words[:1] == ["scan"] and words[1:] not in (["-h"], ["--help"]):
        arguments = argparse.Namespace(command="scan", pytest_arguments=words[1:])
    else:
        arguments = parser.parse_args(words)
    try:
        return int(modules[arguments.command].run(arguments))
    except UsageError as error:
        print(f"autoscan: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("autoscan: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if not is_out_of_space(error):
            raise
        print(
            f"autoscan: cannot write {error.filename or 'a file'}: {error.strerror}.",
            file=sys.stderr,
        )
        return 2


def _invalidate_earlier_results(words: list[str]) -> None:
    """Before anything can go wrong, a mistyped option included."""
    if words and words[0] in _OUTPUT_FOLDERS and not {"-h", "--help"}.intersection(words):
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--out", nargs="?", default=_OUTPUT_FOLDERS[words[0]])
        if out := parser.parse_known_args(words[1:])[0].out:
            invalidate(Path(out))
