"""What differs on PostgreSQL: connecting, and the write lock."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from schemas.errors import RaglineError

# Knowledge bases in two schemas of one database have a lock each.
_LOCK = "hashtext('ragline'), hashtext(current_schema())"


def connect(text: str) -> Engine:
    try:
        url = make_url(text)
        # The rest of a password with a bare @ would be taken for the host, and shown in messages.
        if url.get_backend_name() not in ("postgresql", "postgres") or "@" in f"{url.host}{url.database}":
            raise ValueError
    except (ArgumentError, ValueError):
        raise RaglineError(
            "ledger.url must be like postgresql+psycopg://USER:PASSWORD@HOST/DATABASE. "
            "Write an @ in the password as %40."
        ) from None
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
    try:
        return create_engine(url, pool_pre_ping=True, max_overflow=-1, hide_parameters=True)
    except ImportError:
        raise RaglineError(
            "A PostgreSQL ledger needs Ragline installed with its extra `postgresql`."
        ) from None


@contextmanager
def locked(engine: Engine) -> Iterator[Connection]:
    """An advisory lock ends with its session, and its waiters are served in order."""
    with engine.connect() as session:
        try:
            session.exec_driver_sql(f"SELECT pg_advisory_lock({_LOCK})")
            session.commit()
            yield session
            session.exec_driver_sql(f"SELECT pg_advisory_unlock({_LOCK})")
            session.commit()
        except BaseException:
            session.invalidate()  # Not back into the pool with the lock.
            raise
