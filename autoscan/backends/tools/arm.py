"""What the arm target needs: a cross compiler, TVM's AArch64 runtime, our server, and QEMU."""

import dataclasses
import hashlib
import importlib.metadata
import importlib.util
import json
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autoscan.backends.extras import has_tvm
from autoscan.backends.tools.conda import install_packages
from autoscan.backends.tools.store import Say, SetupError, install_once, installed, run_tool
from autoscan.backends.tools.wheels import run_pip
from autoscan.places import Table

_WIRE = Path(__file__).with_name("arm_wire.h")
# In loading order. The last holds sorting and TopK, and a developer's build may lack it.
LIBRARIES = ("libtvm_ffi.so", "libtvm_runtime.so", "libtvm_runtime_extra.so")
# Pointer authentication guards nothing here, and is slow to emulate.
QEMU_CPU = "max,pauth=off"
_WHEELS = ("apache-tvm", "apache-tvm-ffi")
_CONDA_TRIPLE = "aarch64-conda-linux-gnu"
_ADVICE = "run `autoscan setup arm`"


@dataclass(frozen=True)
class Server:
    """A program of ours for the AArch64 side."""

    source: Path
    target: str  # for `autoscan setup`
    options: Callable[[], list[str]] = list  # the compiler's

    @property
    def name(self) -> str:
        digest = hashlib.sha256(_WIRE.read_bytes() + self.source.read_bytes()).hexdigest()
        return f"arm-server-{digest[:12]}"


def _ffi_includes() -> list[str]:
    spec = importlib.util.find_spec("tvm_ffi")
    if not (spec and spec.origin):
        raise SetupError("the Python package apache-tvm-ffi is not installed")
    package = Path(spec.origin).parent
    roots = (package, package.parent.parent)  # a wheel, and a source checkout
    return [f"-I{root / part}" for root in roots for part in ("include", "3rdparty/dlpack/include")]


TVM_SERVER = Server(_WIRE.with_name("arm_server.c"), "arm", _ffi_includes)
_PROBE = Server(_WIRE.with_name("probe.c"), "arm")


@dataclass(frozen=True)
class Toolchain:
    server: str
    compiler: str
    linker: str
    # The AArch64 C and C++ libraries that came with the compiler.
    loader: str
    library_path: str

    def is_present(self) -> bool:
        files = (self.server, self.linker, self.loader, *self.library_path.split(":"))
        return all(Path(file).exists() for file in files)

    def under_qemu(self, qemu: str, cpu: str = QEMU_CPU) -> list[str]:
        return [qemu, "-cpu", cpu, self.loader, "--library-path", self.library_path, self.server]


def host_is_aarch64() -> bool:
    return platform.machine() == "aarch64"


def find_toolchain(server: Server = TVM_SERVER) -> Toolchain:
    folder = installed(server.name)
    if toolchain := folder and _recorded_toolchain(folder):
        return toolchain
    raise SetupError(
        f"the AArch64 linker and server are not set up: run `autoscan setup {server.target}`"
    )


def find_compiler() -> Toolchain:
    """For code that needs no server of TVM's. It never downloads."""
    try:
        return find_toolchain(TVM_SERVER)
    except SetupError:
        return find_toolchain(_PROBE)


def find_qemu() -> str:
    # Ours is there only if the system's was missing or did not work.
    prefix = installed("arm-qemu")
    if prefix and _conda_qemu(prefix).exists():
        return str(_conda_qemu(prefix))
    if qemu := _system_qemu():
        return qemu
    raise SetupError(f"QEMU for AArch64 is missing: {_ADVICE}")


def find_runtime(table: Table) -> list[str]:
    """The paths of TVM's AArch64 libraries."""
    if own := table.settings["runtime"]:
        folder = table.folder / Path(own).expanduser()
        if libraries := _libraries_in(folder) or _libraries_in(folder / "lib"):
            return libraries
        raise SetupError(
            f"[{table.name}] runtime in places.toml names {folder}, "
            f"which does not hold {LIBRARIES[0]} and {LIBRARIES[1]}"
        )
    official = installed(_runtime_name())
    if libraries := _libraries_in(official) if official else []:
        return libraries
    raise SetupError(f"TVM's AArch64 runtime is missing: {_ADVICE}")


def set_up(tables: Sequence[Table], say: Say) -> str:
    """Install what these tables of places.toml need, and see the server start."""
    if not has_tvm():
        return try_server(install_server(_PROBE, say), tables, lambda table: [], say)
    toolchain = install_server(TVM_SERVER, say)
    if not all(table.settings["runtime"] for table in tables):
        install_once(_runtime_name(), lambda folder: _fetch_runtime(folder, say), say, _has_runtime)
    return try_server(toolchain, tables, lambda table: ["1", "0", *find_runtime(table)], say)


def install_server(server: Server, say: Say) -> Toolchain:
    if sys.platform != "linux":
        raise SetupError("the arm target needs Linux")
    install_once(
        server.name, lambda folder: _build_server(server, folder, say), say, _has_toolchain
    )
    return find_toolchain(server)


def try_server(
    toolchain: Toolchain, tables: Sequence[Table], arguments: Callable[[Table], list[str]], say: Say
) -> str:
    """Installs QEMU if a table needs it. Returns a line on how programs will run."""
    local = [table for table in tables if not table.settings["runner"]]
    if not local:
        return f"{toolchain.compiler}; programs go to the runner"
    words = arguments(local[0])

    def start(command: list[str]) -> None:
        run_tool([*command, *words])

    if host_is_aarch64():
        start([toolchain.server])
        return f"{toolchain.compiler}; programs run natively"
    qemu = _working_qemu(lambda qemu: start(toolchain.under_qemu(qemu)), say)
    return f"{toolchain.compiler}, {qemu}"


def _recorded_toolchain(folder: Path) -> Toolchain | None:
    try:
        toolchain = Toolchain(**json.loads((folder / "toolchain.json").read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return toolchain if toolchain.is_present() else None


def _has_toolchain(folder: Path) -> bool:
    toolchain = _recorded_toolchain(folder)
    if toolchain and (prefix := installed("arm-gcc")) and toolchain.compiler == str(_gcc(prefix)):
        return _has_compilers(prefix)
    return toolchain is not None


def _gcc(prefix: Path) -> Path:
    return prefix / "bin" / f"{_CONDA_TRIPLE}-gcc"


def _has_compilers(prefix: Path) -> bool:
    return _gcc(prefix).exists() and _gcc(prefix).with_name(f"{_CONDA_TRIPLE}-g++").exists()


def _build_server(server: Server, folder: Path, say: Say) -> None:
    for compiler in _system_compilers():
        try:
            return _build_server_with(compiler, server, folder, say)
        except SetupError as error:
            say(f"passing over {compiler}: {error}")

    # The oldest C library that TVM's wheels accept, so that the server starts on any board.
    specs = ["gcc_impl_linux-aarch64", "gxx_impl_linux-aarch64", "sysroot_linux-aarch64=2.28"]
    prefix = install_packages("arm-gcc", specs, say, _has_compilers, _tidy)
    return _build_server_with(str(_gcc(prefix)), server, folder, say)


def _system_compilers() -> Iterator[str]:
    names = ["gcc"] if host_is_aarch64() else []
    names += ["aarch64-linux-gnu-gcc", "aarch64-none-linux-gnu-gcc", f"{_CONDA_TRIPLE}-gcc"]
    return filter(None, map(shutil.which, names))


def _build_server_with(compiler: str, server: Server, folder: Path, say: Say) -> None:
    say(f"building the server with {compiler}")

    def locate(question: str, name: str) -> Path:
        answer = run_tool([compiler, f"-print-{question}-name={name}"]).strip()
        path = Path(shutil.which(answer) or answer)
        if not (path.is_absolute() and path.exists()):
            raise SetupError(f"it has no {name}")
        return path.parent.resolve() / path.name

    libraries = ("libc.so.6", "libstdc++.so.6", "libgcc_s.so.1")
    folders = dict.fromkeys(str(locate("file", name).parent) for name in libraries)
    toolchain = Toolchain(
        server=str(folder / "server"),
        compiler=compiler,
        linker=str(locate("prog", "ld")),
        loader=str(locate("file", "ld-linux-aarch64.so.1")),
        library_path=":".join(folders),
    )
    options = ["-O2", "-s", "-rdynamic", "-pthread", *server.options()]
    run_tool([compiler, *options, server.source, "-o", toolchain.server, "-ldl"])
    (folder / "toolchain.json").write_text(json.dumps(dataclasses.asdict(toolchain)))


def _tidy(prefix: Path) -> None:
    # GCC is told to link with this unquoted path, which fails if it holds a space.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_text(re.sub(r"%\{!static:-rpath .*", "", specs.read_text()))
    # The locales take 430 MB, and nothing reads them.
    shutil.rmtree(prefix / _CONDA_TRIPLE / "sysroot/usr/lib64/locale", ignore_errors=True)


def wheel_versions() -> dict[str, str]:
    try:
        return {name: importlib.metadata.version(name) for name in _WHEELS}
    except importlib.metadata.PackageNotFoundError as error:
        raise SetupError(
            f"{error.name} is not installed from a wheel: "
            "name your build's AArch64 runtime as [arm] runtime in places.toml"
        ) from None


def _runtime_name() -> str:
    return "-".join(["arm-runtime", *wheel_versions().values()])


def _libraries_in(folder: Path) -> list[str]:
    found = [name for name in LIBRARIES if (folder / name).is_file()]
    return [str(folder / name) for name in found] if set(LIBRARIES[:2]) <= set(found) else []


def _has_runtime(folder: Path) -> bool:
    return len(_libraries_in(folder)) == len(LIBRARIES)


def _fetch_runtime(folder: Path, say: Say) -> None:
    """The sources in the installed wheel do not build, so take the official binaries."""
    pins = [f"{name}=={version}" for name, version in wheel_versions().items()]
    say(f"downloading the AArch64 wheels of {' and '.join(pins)}, about 100 MB")
    advice = "For a TVM that you built, name its AArch64 runtime as [arm] runtime in places.toml."
    fetch_libraries(pins, LIBRARIES, folder, advice)


def fetch_libraries(pins: Sequence[str], names: Sequence[str], folder: Path, advice: str) -> None:
    """From the official AArch64 wheels. A library loses the version at the end of its name."""
    with tempfile.TemporaryDirectory(dir=folder) as wheels:
        options = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64"]
        try:
            run_pip("download", *options, "--dest", wheels, *pins)
        except SetupError as error:
            raise SetupError(
                f"pip could not download {' and '.join(pins)} for AArch64. {advice}\n{error}"
            ) from None
        for wheel in Path(wheels).glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.namelist():
                    if (name := member.rpartition("/")[2].rstrip(".0123456789")) in names:
                        (folder / name).write_bytes(archive.read(member))
    if not all((folder / name).is_file() for name in names):
        raise SetupError(f"the AArch64 wheels do not hold {', '.join(names)}")


def _system_qemu() -> str | None:
    return shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")


def _conda_qemu(prefix: Path) -> Path:
    return prefix / "bin" / "qemu-execve-aarch64"


def _working_qemu(start_server: Callable[[str], None], say: Say) -> str:
    if not installed("arm-qemu") and (qemu := _system_qemu()):
        try:
            start_server(qemu)
        except SetupError as error:
            say(f"passing over {qemu}: {error}")
        else:
            return qemu
    install_packages(
        "arm-qemu", ["qemu-execve-aarch64"], say, lambda prefix: _conda_qemu(prefix).exists(), _tidy
    )
    start_server(find_qemu())
    return find_qemu()
