"""places.toml: the packaged defaults, with the user's file laid over them."""

import importlib
import itertools
import math
import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoscan.errors import UsageError, suggest
from autoscan.limits import read_text
from autoscan.places.claims import CLAIM_KEYS, DOMAINS, NO_CLAIMS, Claims
from autoscan.places.place import DataLayoutType, Place, PrecisionType, TargetType, thread_count

FORMAT = 1
ACCEPTED = "autoscan-accepted.toml"
DEFAULTS = Path(__file__).with_name("defaults")
_ENGINE_SECONDS = 0.01  # to draw a program, and to compute and compare its results
INSTALLED = "installed"
ORT_ON_ARM = "autoscan.backends.ort_arm:OrtArmBackend"
ALLOWANCES = ("flush_to_zero", "fast_convolution", "tf32", "fast_math", "one_pass_variance")


@dataclass(frozen=True)
class Table:
    """One target or variant. docs/places.md describes the keys."""

    name: str
    backend: str = ""
    enabled: bool = True
    # The packaged suites' standard run takes it whenever it takes its target.
    with_suites: bool = False
    precisions: tuple[PrecisionType, ...] = (PrecisionType.FP32,)
    optional_precisions: tuple[PrecisionType, ...] = ()
    layouts: tuple[DataLayoutType, ...] = (DataLayoutType.NCHW,)
    threads: tuple[int, ...] | None = None
    timeout: float = 120.0
    memory_mb: float | None = None
    special_values: bool = True
    allow: tuple[str, ...] = ()
    smoke_programs: int = 3
    batch_size: int | None = None  # in place of its backend's
    # Tables of one group share an importer, so the standard profile shares its work among them.
    sample_group: str = ""
    sample_without: tuple[PrecisionType, ...] = ()  # it takes no share of these
    sample_one_in: int = 1  # of the operators, unless --place names the table
    program_factor: float = 1  # the standard profile runs so many times an operator's programs
    program_seconds: float = 0.04  # roughly: for sharing that work, and saying how long it takes
    gaps: tuple[str, ...] | None = None
    claims: Claims = NO_CLAIMS
    domains: tuple[str, ...] = ()  # whose operators it gets tests and topics for
    # Folders that its worker imports from first: another release, or one's own build.
    pythonpath: tuple[str, ...] = ()
    # The build to compare with: a folder, NAME==VERSION, or INSTALLED.
    base: str = ""
    imports_installed: bool = False  # its worker ignores PYTHONPATH, as that base must
    # The backend's own keys: those that the target's packaged table has beyond the above.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # Relative paths and modules in the settings start here.
    folder: Path = field(default_factory=Path.cwd)

    @property
    def target(self) -> TargetType:
        return TargetType(self.name.partition(".")[0])

    @property
    def variant(self) -> str | None:
        return self.name.partition(".")[2] or None

    @property
    def is_compiler(self) -> bool:
        """Whether a build costs more than all else that a check takes."""
        return self.program_seconds > _ENGINE_SECONDS

    @property
    def import_first(self) -> list[Path]:
        return [self.folder / Path(folder).expanduser() for folder in self.pythonpath]

    def has_operator(self, op: str, domain: str) -> bool:
        """One of another domain counts only if the table names it or its domain."""
        is_claimed = self.claims.operators is not None and self.claims.has_operator(op)
        return not domain or domain in self.domains or is_claimed

    def places(self) -> Iterator[Place]:
        precisions = dict.fromkeys(self.precisions + self.optional_precisions)
        counts = self.threads or (1, 4)
        for precision, layout, threads in itertools.product(precisions, self.layouts, counts):
            yield Place(self.target, precision, layout, threads, self.variant)

    def why_unlisted(self, place: Place) -> str | None:
        axes: dict[str, tuple[object, tuple[object, ...]]] = {
            "precisions": (place.precision, self.precisions + self.optional_precisions),
            "layouts": (place.layout, self.layouts),
            "threads": (place.threads, self.threads or (place.threads,)),
        }
        for key, (value, listed) in axes.items():
            if value not in listed:
                return f"[{self.name}] in places.toml does not list {value} under {key}"
        return None


@dataclass(frozen=True)
class Config:
    tables: Mapping[str, Table]
    known_issue_files: tuple[Path, ...] = ()
    path: Path | None = None
    custom_operators: tuple[str, ...] = ()  # the modules that define them

    def import_custom_operators(self) -> None:
        for module in self.custom_operators:
            if self.path and str(self.path.parent) not in sys.path:
                sys.path.append(str(self.path.parent))
            try:
                importlib.import_module(module)
            except Exception as error:
                hint = ' Give its name as for import, with no ".py".' * module.endswith(".py")
                raise UsageError(
                    f"{self.path}: custom_operators: cannot import {module}: "
                    f"{type(error).__name__}: {error}.{hint}"
                ) from None

    @property
    def accepted_file(self) -> Path:
        """Where `autoscan accept` writes."""
        return (self.path.parent if self.path else Path.cwd()) / ACCEPTED

    def with_backend(self, backend: str) -> "Config":
        """The same tables, all served by this backend. It is the same on any base."""
        tables = {name: replace(t, backend=backend, base="") for name, t in self.tables.items()}
        return replace(self, tables=tables)

    def with_accepted(self) -> "Config":
        file, files = self.accepted_file, self.known_issue_files
        is_new = file.exists() and file.resolve() not in map(Path.resolve, files)
        return replace(self, known_issue_files=(*files, file)) if is_new else self

    def with_base(self, value: str | None) -> "Config":
        """With this base for each table, as the command line gives it."""
        if value is None:
            return self
        base = _keyed("The base", lambda text: _base(text, Path.cwd()), value)
        return replace(self, tables={n: replace(t, base=base) for n, t in self.tables.items()})

    @property
    def devices(self) -> list[Place]:
        """The first place of each."""
        tables = (each for each in self.tables.values() if each.target is TargetType.NNAdapter)
        return [next(table.places()) for table in tables]

    @property
    def optimizers(self) -> list[Place]:
        """The devices that are ONNX-to-ONNX rewrites."""
        return [each for each in self.devices if self.tables[each.table].settings.get("optimizer")]

    def why_unlisted(self, place: Place) -> str | None:
        if place.table in self.tables:
            return self.tables[place.table].why_unlisted(place)
        if place.variant:
            return f"places.toml has no [{place.table}] table"
        return f"no device is configured: add a [{place.table}.NAME] table to places.toml"


def load_config(path: Path | str | None = None, *, search: tuple[Path, ...] = ()) -> Config:
    """Read `path`, else the first places.toml in `search` or the working folder."""
    if path is None:
        candidates = (folder / "places.toml" for folder in (*search, Path.cwd()))
        path = next((file for file in candidates if file.exists()), None)
    packaged: dict[str, dict[str, Any]] = {}
    for file in sorted(DEFAULTS.glob("*.toml")):
        packaged |= _flatten(read_toml(file), {})
    if path is None:
        return Config(_tables(packaged, {}, Path.cwd())).with_accepted()
    path = Path(path).expanduser().absolute()
    document = read_toml(path)
    try:
        document = _lower_keys(document)
        if (version := document.pop("format", FORMAT)) != FORMAT:
            raise UsageError(f"format = {version!r}, and this autoscan reads format {FORMAT}.")
        files = _keyed("known_issues", _list_of(_text), document.pop("known_issues", []))
        modules = _keyed("custom_operators", _list_of(_text), document.pop("custom_operators", []))
        tables = _tables(packaged, _flatten(document, packaged), path.parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    config = Config(tables, tuple(path.parent / file for file in files), path, modules)
    config.import_custom_operators()
    return config.with_accepted()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _lower_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        earlier = lowered.setdefault(key.lower(), value)
        if earlier is not value:
            tables = isinstance(earlier, dict) and isinstance(value, dict)
            if not tables or earlier.keys() & value.keys():
                raise UsageError(f"{key!r} is given twice, in different letter case.")
            lowered[key.lower()] = earlier | value
    return lowered


def _flatten(document: Mapping[str, Any], packaged: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """TOML nests [arm.a53] inside [arm]; give each table its full name."""
    flat: dict[str, dict[str, Any]] = {}
    targets = [target.value for target in TargetType]
    for name, keys in document.items():
        target = name.partition(".")[0]
        if target not in targets or not isinstance(keys, dict):
            choices = [*targets, "known_issues", "custom_operators", "format"]
            raise UsageError(f"{name!r} is not a target's table. {suggest(name, choices)}")
        own = flat.setdefault(name, {})
        for key, value in _lower_keys(keys).items():
            is_setting = key in _COMMON_KEYS or key == "options" or key in packaged.get(target, {})
            if isinstance(value, dict) and not is_setting:
                flat[f"{name}.{key}"] = _lower_keys(value)
            else:
                own[key] = value
    return flat


def _tables(packaged: dict[str, Any], user: dict[str, Any], folder: Path) -> dict[str, Table]:
    order = [target.value for target in TargetType]
    tables = {}
    for name in sorted(packaged | user, key=lambda name: order.index(name.partition(".")[0])):
        target, _, variant = name.partition(".")
        if variant and not re.fullmatch(r"[a-z0-9_]+", variant):
            raise UsageError(f"[{name}]: a name may hold only letters, digits and underscores.")
        inherited = packaged[target] | user.get(target, {})
        inherited.pop("enabled", None)
        keys = inherited | packaged.get(name, {}) | user.get(name, {})
        if keys.get("optimizer"):  # it takes any type, and runs nothing
            keys = {"precisions": packaged["host"]["precisions"], "threads": [1]} | keys
        if "precisions" in user.get(name, {}) and "optional_precisions" not in user[name]:
            keys.pop("optional_precisions", None)
        if "enabled" in user.get(name, {}) and "with_suites" not in user[name]:
            keys.pop("with_suites", None)
        table = _table(name, keys, packaged[target], folder)
        if name != TargetType.NNAdapter.value:  # it only holds its devices' defaults
            tables[name] = table
    return tables


def _table(name: str, keys: dict[str, Any], defaults: dict[str, Any], folder: Path) -> Table:
    common: dict[str, Any] = {}
    settings: dict[str, Any] = {"options": {}}
    for key, value in keys.items():
        where = f"[{name}] {key}"
        if key in _COMMON_KEYS:
            common[key] = _keyed(where, _COMMON_KEYS[key], value)
        elif key in defaults or key == "options":
            settings[key] = _keyed(where, _like(defaults.get(key, {})), value)
        else:
            choices = [*_COMMON_KEYS, *defaults, "options"]
            raise UsageError(f"[{name}] has no key {key!r}. {suggest(key, choices)}")
    if not common.get("backend"):
        implied = [backend for key, backend in _IMPLIED_BACKENDS.items() if settings.get(key)]
        if not implied and "." in name:
            raise UsageError(
                f"[{name}] needs one of the keys onnx_backend, provider, optimizer or backend."
            )
        common["backend"] = implied[0] if implied else ""
    if common["backend"] == "onnxruntime":
        common.setdefault("domains", DOMAINS)
    claimed = {key: common.pop(key) for key in (*CLAIM_KEYS, "empty_tensors") if key in common}
    if common.get("base"):
        common["base"] = _keyed(f"[{name}] base", lambda v: _base(v, folder), common["base"])
    table = Table(name, settings=settings, folder=folder, claims=Claims(**claimed), **common)
    for path in table.import_first:
        if not path.is_dir():  # or the installed release would be tested in its place
            raise UsageError(f"[{name}] pythonpath: there is no folder {path}.")
    return table


def _base(value: str, folder: Path) -> str:
    if value == INSTALLED or "==" in value:
        return value
    if not value or not (path := folder / Path(value).expanduser()).is_dir():
        raise UsageError(f'{value!r} is no folder, nor NAME==VERSION, nor "{INSTALLED}".')
    return str(path.resolve())


def _keyed(where: str, convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _of_type(wording: str, *types: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if type(value) not in types:
            raise UsageError(f"expected {wording}, not {value!r}.")
        return value

    return convert


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(map(convert, value if isinstance(value, list) else [value]))


def _like(default: Any) -> Callable[[Any], Any]:
    if isinstance(default, list):
        return _list_of(_text)
    if isinstance(default, str):
        return _text
    if isinstance(default, bool):
        return _flag
    return _of_type("a table", dict) if isinstance(default, dict) else _number


def _allowance(value: Any) -> str:
    name: str = _text(value).lower()
    if name not in ALLOWANCES:
        raise UsageError(f"there is no {value!r}. {suggest(value, ALLOWANCES)}")
    return name


def _domain(value: Any) -> str:
    if _text(value) not in DOMAINS:
        raise UsageError(f"there are specs only for {' and '.join(DOMAINS)}, not for {value!r}.")
    return str(value)


def _positive(value: Any) -> Any:
    if not 0 < _number(value) < math.inf:
        raise UsageError(f"expected a number above 0, not {value!r}.")
    return value


_text = _of_type("text in quotes", str)
_flag = _of_type("true or false", bool)
_number = _of_type("a number", int, float)
_precisions = _list_of(lambda name: Place(TargetType.Host, precision=name).precision)

_COMMON_KEYS: dict[str, Callable[[Any], Any]] = {
    "backend": _text,
    "enabled": _flag,
    "with_suites": _flag,
    "precisions": _precisions,
    "optional_precisions": _precisions,
    "layouts": _list_of(lambda name: Place(TargetType.Host, layout=name).layout),
    "threads": _list_of(thread_count),
    "timeout": _positive,
    "memory_mb": _positive,
    "special_values": _flag,
    "allow": _list_of(_allowance),
    "smoke_programs": lambda value: math.ceil(_positive(value)),
    "batch_size": lambda value: math.ceil(_positive(value)),
    "sample_group": _text,
    "sample_without": _precisions,
    "sample_one_in": lambda value: math.ceil(_positive(value)),
    "program_factor": _positive,
    "program_seconds": _positive,
    "gaps": _list_of(_text),
    "domains": _list_of(_domain),
    **CLAIM_KEYS,
    "empty_tensors": _flag,
    "pythonpath": _list_of(_text),
    "base": _text,
}
_IMPLIED_BACKENDS = {
    "onnx_backend": "onnx_backend",
    "provider": "onnxruntime",
    "optimizer": "autoscan.backends.optimizer:OptimizerBackend",
}
