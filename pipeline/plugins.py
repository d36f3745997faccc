"""Finds and imports a user's parser, step or connector.

`module:attribute` is looked for beside the config, then among installed packages. A bare name is an entry
point. A module beside the config is compiled from the source that was hashed, never from cached bytecode,
so the code that runs is always the code that its version names.
"""

import ast
import builtins
import hashlib
import importlib.abc
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, reduce
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError, TransientError

Kind = Literal["parser", "step", "connector"]
# A stray email.py or a checkout of Ragline beside the config must not replace the real one.
_NEVER_LOCAL = {*sys.stdlib_module_names, "ragline"}
_COMPUTED_VERSION = re.compile(rb"""\bversion\s*=\s*+(?!(\d[\d.]*|"[^"]*"|'[^']*')\s*(#|$))""", re.MULTILINE)


class Plugin(NamedTuple):
    """One version of a plugin. Any process can `load` it."""

    name: str
    version: str
    folder: Path
    kind: Kind

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


def find(name: str, folder: Path, kind: Kind) -> Plugin:
    """Returns the plugin as it is on disk now. Raises RaglineError if it cannot be found or imported."""
    return Plugin(name, _resolve(name, folder, kind)[1], folder, kind)


def load(plugin: Plugin) -> Callable[..., Any]:
    """Returns the function or class. Raises TransientError if its version has changed since `find`."""
    target, version = _resolve(plugin.name, plugin.folder, plugin.kind)
    if version != plugin.version:
        raise TransientError(
            f"The {plugin.kind} {plugin.name} has changed since this run began, or differs between machines. "
            "Sync again. After upgrading its package, restart Ragline."
        )
    return target


@cache
def entry_point(name: str, kind: Kind) -> str | None:
    """Returns the `module:attribute` that an installed package registers under this name."""
    from importlib.metadata import entry_points

    found = entry_points(group=f"ragline.{kind}s", name=name)
    return next((f"{point.module}:{point.attr}" for point in found), None)


def _resolve(name: str, folder: Path, kind: Kind) -> tuple[Callable[..., Any], str]:
    """Returns the plugin's object and version."""
    if not (reference := name if ":" in name else entry_point(name, kind)):
        raise RaglineError(
            f"There is no {kind} named {name}. Write it as MODULE:NAME, or install a package that has it "
            f"as an entry point of ragline.{kind}s."
        )
    module_name, _, attribute = reference.partition(":")
    try:
        local = _read_local(folder, module_name) if reference == name else {}
        prefix = f"{_private_package(folder, local)}." if local else ""
        module = importlib.import_module(prefix + module_name)
        target: Any = reduce(getattr, attribute.split("."), module)
        if not callable(target):
            raise TypeError(f"{attribute} is not a function or class")
    except (Exception, SystemExit) as error:
        cause = re.sub(r"ragline_plugin_\w+\.", "", f"{type(error).__name__}: {error}")
        if isinstance(error, ModuleNotFoundError):
            cause += f" in {folder} or among the installed packages"
        raise RaglineError(f"Cannot load the {kind} {name}: {cause}.") from error
    # A package often exports a function that another of its modules defines.
    installed = [] if local else [module, inspect.getmodule(target) or module]
    if kind == "step" and any(_imported_source(module) != _source(module) for module in installed):
        raise TransientError(f"The step {name} has been edited or upgraded. Restart this process to use it.")
    if (version := getattr(target, "version", None)) is not None and not callable(version):
        return target, str(version)
    if isinstance(version := getattr(module, "version", None), str | int | float):
        return target, str(version)
    return target, _hash(local.values() or map(_imported_source, installed))


def _hash(sources: Iterable[bytes]) -> str:
    return digest([hashlib.sha256(source).hexdigest() for source in sources])[:16]


@cache
def _imported_source(module: ModuleType) -> bytes:
    """Reads the file only once, because this process goes on running the code that it imported."""
    return _source(module)


def _source(module: ModuleType) -> bytes:
    file = Path(getattr(module, "__file__", None) or "")
    return file.read_bytes() if file.is_file() else b""


def _read_local(folder: Path, name: str) -> dict[Path, bytes]:
    """Reads a module beside the config and all that it imports from there. Empty if it is not there."""
    sources, wanted = {}, _files(folder, name)
    while wanted:
        if (file := wanted.pop()) not in sources:
            sources[file] = file.read_bytes()
            for level, imported in _imports(file, sources[file]):
                if level or imported.partition(".")[0] not in _NEVER_LOCAL:
                    wanted += _files(file.parents[level - 1] if level else folder, imported)
    return dict(sorted(sources.items()))


def _files(folder: Path, name: str) -> list[Path]:
    """Returns the files in the folder that importing this dotted name would run."""
    files = []
    for part in filter(None, name.split(".")):
        files += [folder / f"{part}.py", folder / part / "__init__.py"]
        folder /= part
    return [file for file in files if file.is_file()]


@lru_cache(maxsize=1024)
def _imports(file: Path, source: bytes) -> list[tuple[int, str]]:
    """Returns each name that a module may import, inside functions too, with its number of leading dots."""
    names = []
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
    return names


def _private_package(folder: Path, sources: dict[Path, bytes]) -> str:
    """Makes the folder importable as a package that is named for its path and content, and returns the name.

    So an edit gives new modules, two projects can each have an ours.py, and sys.path stays as it is.
    """
    computed = any(map(_COMPUTED_VERSION.search, sources.values()))
    data = [_data_times(file, source) for file, source in sources.items() if computed]
    package = "ragline_plugin_" + digest(str(folder), list(map(str, sources)), _hash(sources.values()), data)
    if package not in sys.modules:
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
        if any(file.resolve() == script and b"__main__" not in text for file, text in sources.items()):
            raise ImportError(f"it would run {script} again. Move the plugin to a module of its own")
        importlib.invalidate_caches()
        sys.meta_path.insert(0, _Importer(package, folder, sources))
        spec = ModuleSpec(package, None)
        spec.submodule_search_locations = [str(folder)]
        sys.modules.setdefault(package, module_from_spec(spec))
    return package


def _data_times(module: Path, source: bytes) -> list[int]:
    """Returns when each data file that a module names last changed. Its `version` may come from one."""
    names = re.findall(r"""["']([\w./-]{1,200}\.\w+)["']""", source.decode(errors="replace"))
    files = (module.parent / name for name in names if not name.endswith(".log"))
    return [file.stat().st_ctime_ns for file in files if file.is_file()]


class _Importer(importlib.abc.Loader):
    """Runs the hashed sources of one private package. In them, `import sibling` stays inside the package."""

    def __init__(self, package: str, folder: Path, sources: dict[Path, bytes]) -> None:
        self._prefix = f"{package}."
        self._sources = {str(file): source for file, source in sources.items()}
        self._siblings = {file.relative_to(folder).parts[0].removesuffix(".py") for file in sources}

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(self._prefix) else None
        if spec and spec.origin in self._sources:
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import, "print": _print}
        exec(compile(self._sources[file], file, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or (top := name.partition(".")[0]) not in self._siblings:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(self._prefix + name, globals, locals, fromlist)
        return module if fromlist else sys.modules[self._prefix + top]


def _print(*values: object, file: Any = None, **options: Any) -> None:
    """A plugin prints to stderr, because stdout carries `--json` and MCP."""
    print(*values, file=file or sys.stderr, **options)
