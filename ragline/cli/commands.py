"""The commands, in the order of `ragline --help`: each one's options, and the call that it makes."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from typer import Argument, Exit, Option

import ragline
from ragline.cli import show
from ragline.cli.common import Config, app, command

Api: TypeAlias = "ragline.Ragline"
Source = Annotated[str, Argument(help="A source's name.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]
MassDelete = Annotated[
    bool, Option("--allow-mass-delete", help="Apply the deletions that the brake would hold.")
]
Tenant = Annotated[str, Option(help="The tenant to search in.")]
Principals = Annotated[list[str] | None, Option(help="Who is asking. May be repeated.")]


@app.command()
def init(config: Config = None) -> None:
    """Write a commented ragline.toml."""
    file = config or Path(os.environ.get("RAGLINE_CONFIG") or "ragline.toml")
    try:
        with file.open("xb") as stream:
            stream.write(Path(__file__).with_name("template.toml").read_bytes())
    except OSError as error:
        show.say(f"Cannot write {file}: {error.strerror}. Nothing was changed.", err=True)
        raise Exit(2) from None
    show.say(f"Wrote {file}. Name your sources in it, then run: ragline sync")


@command(show.sync, prefect=True)
def sync(
    api: Api,
    location: Annotated[str | None, Argument(help="A folder or URL. Default: every known source.")] = None,
    name: Annotated[str | None, Option(help="A name for a new LOCATION.")] = None,
    source: Annotated[list[str] | None, Option(help="Sync only this source. May be repeated.")] = None,
    dry_run: DryRun = False,
    allow_mass_delete: MassDelete = False,
    allow_wider_access: Annotated[
        bool,
        Option(
            "--allow-wider-access",
            help="Release the documents whose access is held, and accept access rules that match nothing.",
        ),
    ] = False,
    only: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Release only these paths. May be repeated.")
    ] = None,
) -> "ragline.SyncReport":
    """Bring the index up to date with its sources."""
    run = partial(api.sync, location, name=name, sources=source or (), dry_run=dry_run)
    return run(allow_mass_delete=allow_mass_delete, allow_wider_access=allow_wider_access, only=only or ())


@command(show.sync)
def retry(api: Api) -> "ragline.SyncReport":
    """Sync, and try failed documents and dead letters again although nothing has changed."""
    return api.retry()


@command(show.acknowledged)
def acknowledge(
    api: Api,
    source: Annotated[str | None, Argument(help="Default: every source.")] = None,
    path: Annotated[str | None, Argument(help="A file or folder. Default: the whole source.")] = None,
) -> dict[str, Any]:
    """Accept failed documents until their files change, so that only new failures need a person."""
    return {"acknowledged": [failure.model_dump() for failure in api.acknowledge(source, path)]}


@command(show.hits)
def search(
    api: Api,
    query: Annotated[str, Argument(help="What to look for. `-` reads one query a line from stdin.")],
    top_k: Annotated[int, Option(min=1, max=1000, help="How many hits.")] = 5,
    mode: Annotated[Literal["hybrid", "dense", "bm25"], Option(help="Which index to ask.")] = "hybrid",
    tenant: Tenant = "default",
    principal: Principals = None,
    filter: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE", help="source, path, folder, language, title, author, a date or metadata."
        ),
    ] = None,
    phrasing: Annotated[list[str] | None, Option(help="Another way to ask it. Up to 8.")] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="CHUNK_ID", help="Leave out an earlier hit. May be repeated.")
    ] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="A budget for all hits' passages.")] = None,
    rerank: Annotated[bool, Option("--rerank", help="Have a cross-encoder order the best.")] = False,
) -> Iterator["ragline.SearchResult"]:
    """Find chunks, each with its parent and a citation."""
    wanted: dict[str, list[str]] = {}
    for item in filter or ():
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise ragline.RaglineError(f"--filter takes KEY=VALUE, not {item}")
        wanted.setdefault(key, []).append(value)
    if query == "-" and phrasing:
        raise ragline.RaglineError("--phrasing goes with one QUERY, not with queries from stdin.")
    ask = partial(api.search, top_k=top_k, mode=mode, tenant=tenant, principals=principal, filter=wanted)
    for line in (line.strip("\ufeff\r\n") for line in sys.stdin) if query == "-" else [query]:
        yield ask(line, phrasings=phrasing or (), exclude=exclude or (), max_tokens=max_tokens, rerank=rerank)


@command(show.inspection)
def inspect(
    api: Api, file: Annotated[Path, Argument(help="Any file, in a source or not.")]
) -> "ragline.Inspection":
    """Parse and chunk one file. Stores and embeds nothing."""
    try:
        return api.inspect(file)
    except (ragline.DocumentError, ragline.Skipped) as error:
        show.say(
            f"{file}: {'skipped' if isinstance(error, ragline.Skipped) else 'failed'}: {error}", err=True
        )
        raise Exit(1) from None


@command(show.status)
def status(api: Api) -> "ragline.Status":
    """Show counts, generations, failures and the last runs."""
    return api.status()


@command(show.history)
def history(
    api: Api, source: Source, path: Annotated[str, Argument(help="Relative to the source.")]
) -> "ragline.History":
    """Show a document's versions and audit trail."""
    return api.history(source, path)


@command(show.evaluation)
def eval(
    api: Api,
    golden: Annotated[Path, Argument(help="JSON Lines: queries, and the documents that answer them.")],
    generation: Annotated[
        list[int] | None,
        Option(metavar="ID", help="Default: the live one. Repeat it to compare with the first."),
    ] = None,
    top_k: Annotated[int, Option(min=1, max=1000, help="How many hits count.")] = 10,
) -> "ragline.Evaluation":
    """Score retrieval on a golden set, and compare generations."""
    return api.evaluate(golden, generations=generation or (), top_k=top_k)


@command(show.reconcile, prefect=True)
def reconcile(
    api: Api,
    dry_run: DryRun = False,
    adopt: Annotated[
        bool,
        Option(
            "--adopt", help="Move the index to this qdrant.url, or take over one that another ledger wrote."
        ),
    ] = False,
    allow_mass_delete: MassDelete = False,
) -> "ragline.ReconcileReport":
    """Compare sources, ledger and Qdrant, and repair what differs."""
    return api.reconcile(dry_run=dry_run, adopt=adopt, allow_mass_delete=allow_mass_delete)


@command(show.swap, prefect=True)
def rebuild(
    api: Api,
    no_swap: Annotated[bool, Option("--no-swap", help="Build and check, but leave it for promote.")] = False,
    force: Annotated[
        bool, Option("--force", help="Swap although a check of quality fails, or documents failed.")
    ] = False,
) -> "ragline.SwapReport":
    """Build a new generation from the config, check it, and make it live."""
    return api.rebuild(swap=not no_swap, force=force)


@command(show.swap)
def promote(
    api: Api, id: Annotated[int, Argument(help="A generation that `status` lists.")]
) -> "ragline.SwapReport":
    """Catch a generation up and make it live."""
    return api.promote(id)


@command(show.swap, prefect=True)
def rollback(
    api: Api,
    id: Annotated[int | None, Argument(help="Default: the one that was live before this one.")] = None,
) -> "ragline.SwapReport":
    """Catch an earlier generation up and make it live again."""
    return api.rollback(id)


@command(show.remarks)
def discard(
    api: Api, id: Annotated[int, Argument(help="A generation that has never been live.")]
) -> "ragline.Report":
    """Drop the generation of a rebuild that was stopped, refused or is not wanted."""
    return api.discard(id)


@command(show.erasure, prefect=True)
def gc(api: Api) -> "ragline.ErasureReport":
    """Remove the generations and deleted documents whose retention is over."""
    return api.gc()


@command(show.erasure)
def purge(
    api: Api, source: Source, path: Annotated[str | None, Argument(help="Default: the whole source.")] = None
) -> "ragline.ErasureReport":
    """Erase a document or a source now, from every generation and cache."""
    return api.purge(source, path)


@command(show.backup)
def backup(
    api: Api, file: Annotated[Path, Argument(help="A new file, or an earlier backup.")]
) -> dict[str, Any]:
    """Write a consistent copy of the SQLite ledger."""
    api.backup(file)
    return {"file": str(file), "bytes": file.stat().st_size}


@command()
def serve(
    api: Api,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one, and logs it.")] = 8000,
) -> None:
    """Take webhooks, events and pushes, work the queue off, answer searches, and serve the console."""
    from ragline.http import process

    process.serve(api.project, host, port)
    os._exit(0)  # A normal exit would wait for an update's threads, whose jobs are queued again.


@command()
def token(
    api: Api,
    scope: Annotated[
        Literal["search", "write", "metrics", "admin"], Option(help="admin includes the others.")
    ],
    tenant: Annotated[str, Option(help="The one tenant that it is good for.")] = "default",
    principal: Annotated[list[str] | None, Option(help="Who searches. May be repeated.")] = None,
    expires: Annotated[str, Option(help="How long it lasts: 90s, 15m, 12h or 30d.")] = "30d",
    all_tenants: Annotated[
        bool, Option("--all-tenants", help="For an admin: the console shows every tenant.")
    ] = False,
) -> None:
    """Print a signed, expiring bearer token for the server."""
    from ragline.api import checked_reader
    from ragline.http import auth

    if not (found := re.fullmatch(r"([1-9][0-9]{0,8})([smhd]?)", expires)):
        raise ragline.RaglineError(f"--expires takes 90s, 15m, 12h or 30d, not {expires}")
    if all_tenants and scope != "admin":
        raise ragline.RaglineError("--all-tenants goes with --scope admin.")
    seconds = int(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2] or "s"]
    show.say(auth.issue(api.project, scope, checked_reader(tenant, principal), seconds, all_tenants))


@command()
def mcp(api: Api, tenant: Tenant = "default", principal: Principals = None) -> None:
    """Let an agent search and read the documents: an MCP server on stdio."""
    from ragline.api import checked_reader
    from ragline.mcp import serve

    serve(api, checked_reader(tenant, principal))
    api.close()
    os._exit(0)  # A normal exit would wait for a thread that is still loading the model.


@command()
def schedule(
    api: Api,
    prefect: Annotated[
        bool, Option("--prefect", help="Also look for an API in the active Prefect profile.")
    ] = False,
) -> None:
    """Serve the flows as Prefect deployments, on their schedules, until stopped."""
    with suppress(KeyboardInterrupt):
        from ragline.flows.schedule import serve_schedules

        serve_schedules(api.project, prefect)
