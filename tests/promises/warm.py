"""Imports, once for all forks, what a command would import as it runs."""

from contextlib import suppress
from importlib import import_module

MODULES = """
tests.promises.processes ragline.flows.launch ragline.cli.session
ragline.pipeline.store.edge.store ragline.pipeline.store.server.client
ragline.pipeline.parse.registry ragline.pipeline.enrich
ragline.pipeline.converge.copies ragline.pipeline.ledger.engine.postgresql
sqlalchemy.dialects.sqlite sqlalchemy.dialects.postgresql psycopg alembic.command pytest yaml markdown_it
"""

for name in MODULES.split():
    with suppress(ImportError):
        import_module(name)
