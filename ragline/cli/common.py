"""What the commands share: options, opening the knowledge base, and printing."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ragline.schemas.errors import RaglineError
from ragline.text import visible

if TYPE_CHECKING:
    from ragline.pipeline.knowledge_base import KnowledgeBase
    from ragline.pipeline.operations.dispatch import Request
    from ragline.schemas.config import Project

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config. Default: ./ragline.toml, if any.")
]
SourceArgument = Annotated[str, typer.Argument(help="A source's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
MassDeleteOption = Annotated[
    bool, typer.Option("--allow-mass-delete", help="Apply the deletions that the brake would hold.")
]
PrefectOption = Annotated[
    bool, typer.Option("--prefect", help="Run as a Prefect flow, on a local server if no API is configured.")
]


def say(*lines: str, err: bool = False, bold: bool = False) -> None:
    """Prints text as text: nothing in a document or a file's name can steer the terminal, or start a line."""
    for line in lines:
        typer.secho(visible(line).replace("\n", "\\n"), err=err, bold=bold or None)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(visible(self.format(record)), file=sys.stderr)  # Looked up each time: tests replace it.


@contextmanager
def project_of(config: Path | None) -> Iterator["Project"]:
    from ragline.pipeline.config import load_project

    log = logging.getLogger("ragline")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    with explained():
        yield load_project(config)


@contextmanager
def explained() -> Iterator[None]:
    """Turns every error that a person can mend into one message and a status."""
    from pydantic import ValidationError

    from ragline.pipeline.config import explain
    from ragline.schemas.access import Reader

    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. What was finished is kept, and the same command goes on from there.", err=True)
        raise typer.Exit(130) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except (RaglineError, OSError, ValidationError) as error:
        message = explain(error, Reader) if isinstance(error, ValidationError) else str(error)
        say(*message.split("\n"), err=True)
        raise typer.Exit(2) from None


@contextmanager
def opened(config: Path | None) -> Iterator["KnowledgeBase"]:
    with project_of(config) as project:
        from ragline.pipeline.knowledge_base import KnowledgeBase

        with KnowledgeBase(project) as kb:
            yield kb


def perform(request: "Request", config: Path | None, as_json: bool, prefect: bool = False) -> None:
    with project_of(config) as project:
        from ragline.cli import show
        from ragline.cli.progress import ProgressLine
        from ragline.flows import launch
        from ragline.schemas.reports import RulesRequest

        if isinstance(request, RulesRequest):  # A person gave this command, which a schedule cannot claim.
            request = request.model_copy(update={"restore_rules": True})
        with ProgressLine() as progress:
            report = launch.perform(project, request, progress, prefect)
        show.report(report, show.operation, as_json)
    raise typer.Exit(int(report.needs_a_person))
