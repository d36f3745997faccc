"""Connects to a PostgreSQL ledger, and implements the write lock and claims with advisory locks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, Engine, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from ragline.schemas.errors import RaglineError, TransientError

# The key includes the schema, so that knowledge bases in one database do not share a lock.
_KEY = "hashtext(:name), hashtext(current_schema())"
_WRITE_LOCK = "ragline"
_LOCK_SECONDS = 600
_LOCK_NOT_AVAILABLE = "55P03"
# A claim's session is idle for as long as the work takes. Servers before version 14 lack this setting.
_NO_IDLE_TIMEOUT = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"


def connect(address: str) -> Engine:
    try:
        url = make_url(address)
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
        message = "A PostgreSQL ledger needs Ragline installed with its extra `postgresql`."
        raise RaglineError(message) from None


def refuse_transaction_pooler(engine: Engine, name: str) -> None:
    """Raises unless each connection keeps its own server session, which the write lock belongs to."""

    def session_of(connection: Connection) -> int:
        with connection.begin():
            return int(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one())

    with engine.connect() as first:
        session, driver = session_of(first), first.connection.driver_connection
        if driver and driver.info.backend_pid == session:  # A pooler would give another id.
            return
        with engine.connect() as second:
            # This order of calls detects a pooler that reuses its last session, and one that rotates them.
            if session != session_of(second) == session_of(second) and session == session_of(first):
                return
    raise RaglineError(
        f"The ledger {name} is behind a pooler in transaction mode, where the write lock cannot keep two "
        "writers apart. Nothing was changed. Connect to PostgreSQL directly, or use session mode."
    )


@contextmanager
def locked(engine: Engine) -> Iterator[Connection]:
    """Holds the write lock and yields its session. The lock ends with the session, and waiters queue."""
    busy = TransientError(
        f"Another Ragline process has held the ledger's write lock for {_LOCK_SECONDS} s. "
        "Check that it is not suspended, then try again."
    )
    with engine.connect() as session:
        try:
            _acquire(session, _WRITE_LOCK, _LOCK_SECONDS, busy)
            yield session
            _release(session, _WRITE_LOCK)
        except BaseException:
            session.invalidate()  # It may still hold the lock, so it must not return to the pool.
            raise


@contextmanager
def claimed(engine: Engine, name: str, seconds: float, refusal: str) -> Iterator[None]:
    """Holds a claim during the block. Raises `refusal` if it cannot be taken within that time."""
    with engine.connect() as session:
        session.detach()  # It is closed at the end, so that the pool never gets it back with the claim.
        session.exec_driver_sql(_NO_IDLE_TIMEOUT)
        session.commit()
        _acquire(session, f"ragline {name}", seconds, RaglineError(refusal))
        try:
            yield
        finally:
            with suppress(DBAPIError):  # A session that was lost has already released it.
                _release(session, f"ragline {name}")


def is_claimed(db: Connection, name: str) -> bool:
    try_shared = text(f"SELECT pg_try_advisory_xact_lock_shared({_KEY})")
    return not db.scalar(try_shared, {"name": f"ragline {name}"})


def _release(session: Connection, name: str) -> None:
    with session.begin():
        session.execute(text(f"SELECT pg_advisory_unlock({_KEY})"), {"name": name})


def _acquire(session: Connection, name: str, seconds: float, refusal: RaglineError) -> None:
    try:
        with session.begin():
            session.exec_driver_sql(f"SET LOCAL lock_timeout = '{seconds}s'")
            session.execute(text(f"SELECT pg_advisory_lock({_KEY})"), {"name": name})
    except OperationalError as error:
        if getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
            raise refusal from None
        raise
