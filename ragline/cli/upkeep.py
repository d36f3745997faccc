"""Commands that check, rebuild and tidy the index."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ragline.cli.common import (
    ConfigOption,
    DryRunOption,
    JsonOption,
    MassDeleteOption,
    PrefectOption,
    SourceArgument,
    opened,
    perform,
)
from ragline.cli.show import say

commands = typer.Typer()


@commands.command()
def reconcile(
    dry_run: DryRunOption = False,
    adopt: Annotated[
        bool,
        typer.Option(
            "--adopt", help="Move the index to this qdrant.url, or take over one that another ledger wrote."
        ),
    ] = False,
    allow_mass_delete: MassDeleteOption = False,
    prefect: PrefectOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare sources, ledger and Qdrant, and repair what differs."""
    from ragline.schemas.upkeep import ReconcileRequest

    options = {"dry_run": dry_run, "adopt": adopt, "allow_mass_delete": allow_mass_delete}
    perform(ReconcileRequest, config, as_json, prefect, **options)


@commands.command()
def rebuild(
    no_swap: Annotated[
        bool, typer.Option("--no-swap", help="Build and check, but leave it for promote.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Swap although a check of quality fails, or documents failed.")
    ] = False,
    prefect: PrefectOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build a new generation from the config, check it, and make it live."""
    from ragline.schemas.upkeep import RebuildRequest

    perform(RebuildRequest, config, as_json, prefect, swap=not no_swap, force=force)


@commands.command()
def promote(
    id: Annotated[int, typer.Argument(help="A generation that `status` lists.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Catch a generation up and make it live."""
    from ragline.schemas.upkeep import PromoteRequest

    perform(PromoteRequest, config, as_json, generation=id)


@commands.command()
def rollback(
    id: Annotated[int | None, typer.Argument(help="Default: the one that was live before this one.")] = None,
    prefect: PrefectOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Catch an earlier generation up and make it live again."""
    from ragline.schemas.upkeep import RollbackRequest

    perform(RollbackRequest, config, as_json, prefect, generation=id)


@commands.command()
def discard(
    id: Annotated[int, typer.Argument(help="A generation that has never been live.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Drop the generation of a rebuild that was stopped, refused or is not wanted."""
    from ragline.schemas.upkeep import DiscardRequest

    perform(DiscardRequest, config, as_json, generation=id)


@commands.command()
def gc(prefect: PrefectOption = False, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Remove the generations and deleted documents whose retention is over."""
    from ragline.schemas.upkeep import GcRequest

    perform(GcRequest, config, as_json, prefect)


@commands.command()
def purge(
    source: SourceArgument,
    path: Annotated[str | None, typer.Argument(help="Default: the whole source.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a document or a source now, from every generation and cache."""
    from ragline.schemas.upkeep import PurgeRequest

    perform(PurgeRequest, config, as_json, source=source, path=path)


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="A new file, or an earlier backup.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a consistent copy of the SQLite ledger."""
    with opened(config) as api:
        api.backup(file)
        if as_json:
            print(json.dumps({"file": str(file), "bytes": file.stat().st_size}))
        else:
            say(
                f"Wrote {file}. To restore it: stop Ragline, delete .ragline/ledger.db*, copy it to "
                ".ragline/ledger.db, then run: ragline reconcile"
            )
