"""The console's sessions and one-time sign-in codes. They live in memory, so a restart ends them all."""

import hmac
import secrets
import threading
import time
from typing import NamedTuple

from starlette.exceptions import HTTPException

from ragline.http.auth import Verifier

CODE_SECONDS = 3600
SESSION_SECONDS = 12 * 3600


class Session(NamedTuple):
    tenant: str | None  # None: every tenant.
    expires: float
    csrf: str  # The secret that each of its forms must send back.


class Sessions:
    def __init__(self, verifier: Verifier) -> None:
        self.verifier = verifier
        self._key = secrets.token_bytes()
        self._codes: dict[str, float] = {}
        self._open: dict[str, Session] = {}
        self._mutex = threading.Lock()

    def new_code(self) -> str:
        self._codes[code := secrets.token_urlsafe()] = time.time() + CODE_SECONDS
        return code

    def has_code(self, code: str) -> bool:
        return code in self._codes

    def of_code(self, code: str) -> Session:
        if self._codes.pop(code, 0) < time.time():
            raise HTTPException(401, "That link has been used, or has expired.")
        return Session(None, time.time() + SESSION_SECONDS, "")

    def of_token(self, token: str) -> Session:
        grant = self.verifier.verify(token := token.strip())
        if "admin" not in grant.scopes:
            raise HTTPException(403, "The console needs a token with the scope admin.")
        return Session(
            None if grant.all_tenants else grant.reader.tenant,
            min(grant.expires, time.time() + SESSION_SECONDS),
            hmac.new(self._key, token.encode(), "sha256").hexdigest(),
        )

    def open(self, session: Session) -> str:
        """Stores the session, and returns the value for its cookie."""
        with self._mutex:
            self._open = {id: other for id, other in self._open.items() if other.expires > time.time()}
            self._open[id := secrets.token_urlsafe()] = session._replace(csrf=secrets.token_urlsafe())
        return id

    def find(self, id: str) -> Session | None:
        return session if (session := self._open.get(id)) and session.expires > time.time() else None

    def close(self, id: str) -> None:
        with self._mutex:
            self._open.pop(id, None)
