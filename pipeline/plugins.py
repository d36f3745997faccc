"""Finds and imports a user's parser, step or connector.

`module:attribute` is looked for beside the config, then among installed packages. A bare name is an entry
point. Modules are compiled from the source that was hashed, never from cached bytecode, so the code that runs
is always the code that its version names.
"""

import ast
import builtins
import hashlib
import importlib.abc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, reduce
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from ragline.schemas.base import digest
from ragline.schemas.errors import RaglineError, TransientError

Kind = Literal["parser", "step", "connector"]
# By module name, its file and source. A package without __init__.py has its folder and no source.
_Sources = dict[str, tuple[Path, bytes]]

_importing = threading.RLock()


class Plugin(NamedTuple):
    """One version of a plugin. Any process can `load` it."""

    name: str
    version: str
    folder: Path
    kind: Kind
    before_steps: bool = False  # Set for a parser whose text has yet to pass steps, which may redact it.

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
    local: _Sources = {}
    try:
        local = _local_sources(folder, module_name) if reference == name else {}
        with _importing:
            module = _import_local(folder, local, module_name) if local else _import_installed(module_name)
        target: Any = reduce(getattr, attribute.split("."), module)
        if not callable(target):
            raise TypeError(f"{attribute} is not a function or class")
    except (Exception, SystemExit) as error:
        where = ""
        if isinstance(error, ModuleNotFoundError):
            where = f" in {folder} or among the installed packages"
        cause = f"{type(error).__name__}: {error}".replace(f"{_package(folder, local)}.", "")
        raise RaglineError(f"Cannot load the {kind} {name}: {cause}{where}.") from error
    version = getattr(target, "version", None)
    if version is not None and not callable(version):
        return target, str(version)
    if isinstance(version := getattr(module, "version", None), str | int | float):
        return target, str(version)
    if local:
        return target, _hash([source for _, source in local.values()])
    # A package often exports a function that another of its modules defines.
    defining = getattr(target, "__module__", None) or module_name
    return target, _hash([_imported_source(name) for name in sorted({module_name, defining})])


def _hash(sources: Iterable[bytes]) -> str:
    return digest([hashlib.sha256(source).hexdigest() for source in sources])[:16]


def _import_installed(name: str) -> ModuleType:
    """Imports a module under its own name, and again if its file has been edited."""
    if name not in sys.modules:
        importlib.invalidate_caches()
    if not (spec := find_spec(name)):
        raise ModuleNotFoundError(f"No module named {name!r}")
    source = _source_of(spec)
    if not source or (name in sys.modules and _imported_source(name) == source):
        return importlib.import_module(name)
    module = sys.modules[name] = module_from_spec(spec)
    try:
        exec(compile(source, str(spec.origin), "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    vars(module)["__ragline_source__"] = source
    return module


def _imported_source(name: str) -> bytes:
    """Returns the source that an imported module had when it was first used as a plugin."""
    if not (module := sys.modules.get(name)) or not module.__spec__:
        return b""
    source: bytes = vars(module).setdefault("__ragline_source__", _source_of(module.__spec__))
    return source


def _source_of(spec: ModuleSpec) -> bytes:
    """Empty for a module that is compiled or built in."""
    file = spec.origin or ""
    return Path(file).read_bytes() if file.endswith(".py") and os.path.isfile(file) else b""


def _local_sources(folder: Path, name: str) -> _Sources:
    """Reads a module beside the config and all that it imports from there. Empty if it is not there."""
    sources: _Sources = {}
    wanted = [name] if _local_file(folder, name) else []
    while wanted:
        module = wanted.pop()
        if module in sources or not (file := _local_file(folder, module)):
            continue
        sources[module] = file, b"" if file.is_dir() else file.read_bytes()
        parent = module.rpartition(".")[0]
        wanted += [parent] if parent else []
        for imported in _imports(sources[module][1], module if file.name == "__init__.py" else parent):
            # A stray email.py or a checkout of Ragline beside the config must not replace the real one.
            top = imported.partition(".")[0]
            if top in sources or top not in (*sys.stdlib_module_names, "ragline"):
                wanted.append(imported)
    return dict(sorted(sources.items()))


def _local_file(folder: Path, name: str) -> Path | None:
    """As in Python, a folder without __init__.py is a package only if no installed one has its name."""
    top = name.partition(".")[0]
    place = folder.joinpath(*name.split("."))
    if top != name and not _local_file(folder, top):
        return None
    for file in (place / "__init__.py", place.with_suffix(".py")):
        if file.is_file():
            return file
    installed = top == name and place.is_dir() and (spec := find_spec(top)) and spec.origin
    return place if place.is_dir() and not installed else None


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """Returns the full name of all that a module may import, inside its functions too."""

    def names() -> Iterator[str]:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
                start = ".".join(filter(None, [*above, node.module]))
                yield from (start, *(f"{start}.{alias.name}".lstrip(".") for alias in node.names))

    try:
        return tuple(filter(None, names()))
    except (SyntaxError, ValueError):  # Importing the module reports it, with the name of its file.
        return ()


def _package(folder: Path, sources: _Sources) -> str:
    return "ragline_plugin_" + digest(str(folder), list(sources), _hash(text for _, text in sources.values()))


def _import_local(folder: Path, sources: _Sources, name: str) -> ModuleType:
    """Imports the modules into a package that is named for their folder and their content.

    So an edit gives new modules, two projects can each have an ours.py, and sys.path stays as it is.
    """
    package = _package(folder, sources)
    if package not in sys.modules:
        script = os.path.realpath(getattr(sys.modules["__main__"], "__file__", ""))
        if any(
            os.path.realpath(file) == script and b"__main__" not in text for file, text in sources.values()
        ):
            raise ImportError(f"it would run {script} again. Move the plugin to a module of its own")
        sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.meta_path.insert(0, _LocalImporter(package, sources))
    return importlib.import_module(f"{package}.{name}")


class _LocalImporter(importlib.abc.Loader):
    """Python's finder and loader for one such package. In its modules, `import sibling` stays inside it."""

    def __init__(self, package: str, sources: _Sources) -> None:
        self._package = package
        self._sources = {f"{package}.{name}": source for name, source in sources.items()}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        file = self._sources[name][0]
        inside = [str(file)] if file.is_dir() else [str(file.parent)] if file.name == "__init__.py" else None
        return spec_from_file_location(name, file, loader=self, submodule_search_locations=inside)

    def exec_module(self, module: ModuleType) -> None:
        file, source = self._sources[module.__name__]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import, "print": _print}
        exec(compile(source, file, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = f"{self._package}.{name.partition('.')[0]}"
        if level or top not in self._sources:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]


def _print(*values: object, file: Any = None, **options: Any) -> None:
    """A plugin prints to stderr, because stdout carries `--json` and MCP."""
    print(*values, file=file or sys.stderr, **options)
