"""The Typer app, and the decorator that gives each command its knowledge base, shared options and output."""

import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Exit, Option, Typer

from ragline.cli import show

R = TypeVar("R")
Config = Annotated[
    Path | None, Option("--config", metavar="FILE", help="The config. Default: ./ragline.toml, if any.")
]
_Json = Annotated[bool, Option("--json", help="Print JSON.")]
_Flow = Annotated[
    bool, Option("--prefect", help="Run as a Prefect flow, on a local server if no API is configured.")
]

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        show.say(f"ragline {version('ragline')}")
        raise Exit


@app.callback()
def _before_any(
    config: Config = None,
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps a Qdrant index, dense and BM25, true to a changing set of documents."""
    if config:
        os.environ["RAGLINE_CONFIG"] = str(config)


def command(
    for_people: Callable[[R], None] | None = None, prefect: bool = False
) -> Callable[[Callable[..., R | Iterator[R] | None]], None]:
    """Registers a function as a command. It gets the open API first, and then its own options.

    Every command has --config, and `prefect` adds --prefect. With `for_people`, it also has --json, and what
    the function returns or yields is printed. A report that needs a person makes the exit status 1.
    """

    def register(function: Callable[..., R | Iterator[R] | None]) -> None:
        def run(as_flow: _Flow = False, config: Config = None, as_json: _Json = False, **own: Any) -> None:
            from ragline.cli.session import opened

            with opened(config, as_flow) as api:
                result = function(api, **own)
                if for_people:
                    for value in result if isinstance(result, Iterator) else [result]:
                        show.report(value, for_people, as_json)
            raise Exit(int(getattr(result, "needs_a_person", False)))

        # Typer reads a command's options from its signature.
        _, *options = inspect.signature(function).parameters.values()
        shared = {"as_flow": prefect, "config": True, "as_json": for_people}
        options += [inspect.signature(run).parameters[name] for name, wanted in shared.items() if wanted]
        run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        app.command(function.__name__, help=function.__doc__)(run)

    return register
