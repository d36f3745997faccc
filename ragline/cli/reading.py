"""Commands that change nothing."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ragline.cli import show
from ragline.cli.common import (
    ConfigOption,
    JsonOption,
    PrincipalOption,
    SourceArgument,
    TenantOption,
    opened,
)
from ragline.cli.show import say

commands = typer.Typer()


@commands.command()
def search(
    query: Annotated[str, typer.Argument(help="What to look for. `-` reads one query a line from stdin.")],
    top_k: Annotated[int, typer.Option(min=1, max=1000, help="How many hits.")] = 5,
    mode: Annotated[Literal["hybrid", "dense", "bm25"], typer.Option(help="Which index to ask.")] = "hybrid",
    tenant: TenantOption = "default",
    principal: PrincipalOption = None,
    filter: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="source, path, folder, language, title, author, a date or metadata."
        ),
    ] = None,
    phrasing: Annotated[list[str] | None, typer.Option(help="Another way to ask it. Up to 8.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="CHUNK_ID", help="Leave out an earlier hit. May be repeated.")
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="A budget for all hits' passages.")] = None,
    rerank: Annotated[bool, typer.Option("--rerank", help="Have a cross-encoder order the best.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find chunks, each with its parent and a citation."""
    with opened(config) as api:
        from ragline.schemas.errors import RaglineError

        wanted: dict[str, tuple[str, ...]] = {}
        for item in filter or ():
            key, equals, value = item.partition("=")
            if not key or not equals:
                raise RaglineError(f"--filter takes KEY=VALUE, not {item}")
            wanted[key] = (*wanted.get(key, ()), value)
        if query == "-" and phrasing:
            raise RaglineError("--phrasing goes with one QUERY, not with queries from stdin.")
        for line in (line.strip("\ufeff\r\n") for line in sys.stdin) if query == "-" else [query]:
            result = api.search(
                line,
                top_k=top_k,
                mode=mode,
                tenant=tenant,
                principals=principal,
                filter=wanted,
                phrasings=phrasing or (),
                exclude=exclude or (),
                max_tokens=max_tokens,
                rerank=rerank,
            )
            show.report(result, show.hits, as_json)


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="Any file, in a source or not.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Parse and chunk one file. Stores and embeds nothing."""
    with opened(config) as api:
        from ragline.schemas.errors import DocumentError, Skipped

        try:
            show.report(api.inspect(file), show.inspection, as_json)
        except (DocumentError, Skipped) as error:
            say(f"{file}: {'skipped' if isinstance(error, Skipped) else 'failed'}: {error}", err=True)
            raise typer.Exit(1) from None


@commands.command()
def status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show counts, generations, failures and the last runs."""
    with opened(config) as api:
        show.report(api.status(), show.status, as_json)


@commands.command()
def history(
    source: SourceArgument,
    path: Annotated[str, typer.Argument(help="Relative to the source.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a document's versions and audit trail."""
    with opened(config) as api:
        show.report(api.history(source, path), show.history, as_json)


@commands.command("eval")
def evaluate(
    golden: Annotated[Path, typer.Argument(help="JSON Lines: queries, and the documents that answer them.")],
    generation: Annotated[
        list[int] | None,
        typer.Option(metavar="ID", help="Default: the live one. Repeat it to compare with the first."),
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, max=1000, help="How many hits count.")] = 10,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score retrieval on a golden set, and compare generations."""
    with opened(config) as api:
        show.report(api.evaluate(golden, generations=generation or (), top_k=top_k), show.evaluation, as_json)
