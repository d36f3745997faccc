"""The HTTP server, tokens for it, and the MCP server."""

import os
import re
from contextlib import suppress
from typing import Annotated, Literal

import typer

from ragline.cli.common import ConfigOption, PrincipalOption, TenantOption, opened

commands = typer.Typer()
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one, and logs it.")] = 8000,
    config: ConfigOption = None,
) -> None:
    """Take webhooks, events and pushes, work the queue off, answer searches, and serve the console."""
    with opened(config) as api:
        from ragline.http import process

        process.serve(api.project, host, port)
    os._exit(0)  # A normal exit would wait for an update's threads, whose jobs are queued again.


@commands.command()
def token(
    scope: Annotated[
        Literal["search", "write", "metrics", "admin"], typer.Option(help="admin includes the others.")
    ],
    tenant: Annotated[str, typer.Option(help="The one tenant that it is good for.")] = "default",
    principal: Annotated[list[str] | None, typer.Option(help="Who searches. May be repeated.")] = None,
    expires: Annotated[str, typer.Option(help="How long it lasts: 90s, 15m, 12h or 30d.")] = "30d",
    all_tenants: Annotated[
        bool, typer.Option("--all-tenants", help="For an admin: the console shows every tenant.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Print a signed, expiring bearer token for the server."""
    with opened(config) as api:
        from ragline.api import checked
        from ragline.http import auth
        from ragline.schemas.access import Reader
        from ragline.schemas.errors import RaglineError

        if not (found := re.fullmatch(r"([1-9][0-9]{0,8})([smhd]?)", expires)):
            raise RaglineError(f"--expires takes 90s, 15m, 12h or 30d, not {expires}")
        if all_tenants and scope != "admin":
            raise RaglineError("--all-tenants goes with --scope admin.")
        reader = checked(Reader, tenant=tenant, principals=principal or ())
        seconds = int(found[1]) * _SECONDS[found[2] or "s"]
        typer.echo(auth.issue(api.project, scope, reader, seconds, all_tenants))


@commands.command()
def mcp(
    tenant: TenantOption = "default",
    principal: PrincipalOption = None,
    config: ConfigOption = None,
) -> None:
    """Let an agent search and read the documents: an MCP server on stdio."""
    with opened(config) as api:
        from ragline.api import checked
        from ragline.mcp import serve
        from ragline.schemas.access import Reader

        serve(api, checked(Reader, tenant=tenant, principals=principal or ()))
    os._exit(0)  # A normal exit would wait for a thread that is still loading the model.


@commands.command()
def schedule(
    prefect: Annotated[
        bool, typer.Option("--prefect", help="Also look for an API in the active Prefect profile.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Serve the flows as Prefect deployments, on their schedules, until stopped."""
    with opened(config) as api, suppress(KeyboardInterrupt):
        from ragline.flows.schedule import serve_schedules

        serve_schedules(api.project, prefect)
