"""What the commands share: options, opening the knowledge base, and printing."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ragline.cli import show
from ragline.cli.show import say
from ragline.text import visible

if TYPE_CHECKING:
    from ragline.api import Ragline
    from ragline.pipeline.operations.dispatch import Request

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config. Default: ./ragline.toml, if any.")
]
SourceArgument = Annotated[str, typer.Argument(help="A source's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
MassDeleteOption = Annotated[
    bool, typer.Option("--allow-mass-delete", help="Apply the deletions that the brake would hold.")
]
TenantOption = Annotated[str, typer.Option(help="The tenant to search in.")]
PrincipalOption = Annotated[list[str] | None, typer.Option(help="Who is asking. May be repeated.")]
PrefectOption = Annotated[
    bool, typer.Option("--prefect", help="Run as a Prefect flow, on a local server if no API is configured.")
]


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(visible(self.format(record)), file=sys.stderr)  # Tests and the progress bar replace stderr.


@contextmanager
def opened(config: Path | None) -> Iterator["Ragline"]:
    """Opens the API for one command. An error that a person can fix becomes a message and an exit status."""
    from pydantic import ValidationError

    from ragline.api import Ragline
    from ragline.pipeline.config import explain, load_project
    from ragline.schemas.config import SourceSettings
    from ragline.schemas.errors import RaglineError

    log = logging.getLogger("ragline")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    try:
        " ".join(sys.argv[1:]).encode()  # Refuses undecodable arguments, which no store can take.
        with Ragline(load_project(config)) as api:
            yield api
    except KeyboardInterrupt:
        say("Stopped. What was finished is kept, and the same command goes on from there.", err=True)
        raise typer.Exit(130) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except (RaglineError, OSError, UnicodeError, ValidationError) as error:
        message = explain(error, SourceSettings) if isinstance(error, ValidationError) else str(error)
        say(*message.split("\n"), err=True)
        raise typer.Exit(2) from None


def perform(
    kind: "type[Request]", config: Path | None, as_json: bool, prefect: bool = False, **options: object
) -> None:
    """Runs an operation, as a flow or directly, prints its report, and exits 1 if it needs a person."""
    with opened(config) as api:
        from ragline.api import checked
        from ragline.cli.progress import StderrProgress
        from ragline.flows import launch

        if "restore_rules" in kind.model_fields:  # Only a person's command may bring back older rules.
            options["restore_rules"] = True
        with closing(StderrProgress()) as progress:
            report = launch.perform(api, checked(kind, **options), progress, prefect)
        show.report(report, show.operation, as_json)
    raise typer.Exit(int(report.needs_a_person))
