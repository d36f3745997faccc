"""Commands that change the index."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from ragline.cli.common import (
    ConfigOption,
    DryRunOption,
    JsonOption,
    MassDeleteOption,
    PrefectOption,
    opened,
    perform,
)
from ragline.cli.show import say

commands = typer.Typer()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"ragline {version('ragline')}")
        raise typer.Exit


def before_any(
    config: ConfigOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    if config:
        os.environ["RAGLINE_CONFIG"] = str(config)


@commands.command()
def init(config: ConfigOption = None) -> None:
    """Write a commented ragline.toml."""
    file = config or Path(os.environ.get("RAGLINE_CONFIG") or "ragline.toml")
    try:
        with file.open("xb") as stream:
            stream.write(Path(__file__).with_name("template.toml").read_bytes())
    except OSError as error:
        say(f"Cannot write {file}: {error.strerror}. Nothing was changed.", err=True)
        raise typer.Exit(2) from None
    say(f"Wrote {file}. Name your sources in it, then run: ragline sync")


@commands.command()
def sync(
    location: Annotated[
        str | None, typer.Argument(help="A folder or URL. Default: every known source.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name for a new LOCATION.")] = None,
    source: Annotated[list[str] | None, typer.Option(help="Sync only this source. May be repeated.")] = None,
    dry_run: DryRunOption = False,
    allow_mass_delete: MassDeleteOption = False,
    allow_wider_access: Annotated[
        bool,
        typer.Option(
            "--allow-wider-access",
            help="Release the documents whose access is held, and accept access rules that match nothing.",
        ),
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Release only these paths. May be repeated.")
    ] = None,
    prefect: PrefectOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the index up to date with its sources."""
    from ragline.schemas.reports import SyncRequest

    perform(
        SyncRequest,
        config,
        as_json,
        prefect,
        location=location,
        name=name,
        sources=source or (),
        dry_run=dry_run,
        allow_mass_delete=allow_mass_delete,
        allow_wider_access=allow_wider_access,
        only=only or (),
    )


@commands.command()
def retry(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Sync, and try failed documents and dead letters again although nothing has changed."""
    from ragline.schemas.reports import SyncRequest

    perform(SyncRequest, config, as_json, retry=True, rehash=True)


@commands.command()
def acknowledge(
    source: Annotated[str | None, typer.Argument(help="Default: every source.")] = None,
    path: Annotated[str | None, typer.Argument(help="A file or folder. Default: the whole source.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Accept failed documents until their files change, so that only new failures need a person."""
    with opened(config) as api:
        failures = api.acknowledge(source, path)
        if as_json:
            print(json.dumps({"acknowledged": [failure.model_dump() for failure in failures]}))
        else:
            lines = [f"Acknowledged: {failed.source}/{failed.path}: {failed.reason}" for failed in failures]
            say(*lines or ["Nothing has failed."])
