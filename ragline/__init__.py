"""Keeps a search index true to a changing set of documents.

    with ragline.open() as kb:
        kb.sync()
        kb.search("annual leave").hits

__init__.pyi lists the public names, for type checkers and for this module. Each is imported on first use,
so `import ragline` loads no library.
"""

from importlib import import_module
from pathlib import Path

# Each line of the stub is `from MODULE import NAME as NAME`.
_IMPORTS = map(str.split, Path(__file__).with_suffix(".pyi").read_text().splitlines())
_MODULES = {name: module for _, module, *_, name in _IMPORTS}
__all__ = [name for name in _MODULES if name != "open"]  # `import *` must not hide Python's own `open`.


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ragline' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
