"""Checks a console request's session and form, and works out what its admin may see."""

import hmac
import re
import secrets
import threading
import time
from collections import defaultdict
from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl, urlsplit
from uuid import UUID

from fastapi import Depends, Request
from starlette.exceptions import HTTPException

from ragline.api import Ragline
from ragline.http.auth import Verifier
from ragline.http.console.tasks import Task, Tasks, current_project
from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.ledger import records
from ragline.pipeline.sources.rules import tenants_of
from ragline.schemas.browse import Share, StoredDocument
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation

CODE_SECONDS = 3600
SESSION_SECONDS = 12 * 3600


class Session(NamedTuple):
    tenant: str | None  # None: every tenant.
    expires: float
    csrf: str  # The secret that each of its forms must send back.


class Sessions:
    """The sessions and one-time sign-in codes. They live in memory, so a restart ends them all."""

    def __init__(self, verifier: Verifier) -> None:
        self.verifier = verifier
        self._key = secrets.token_bytes()
        self.codes: dict[str, float] = {}
        self._open: dict[str, Session] = {}
        self._mutex = threading.Lock()

    def new_code(self) -> str:
        self.codes[code := secrets.token_urlsafe()] = time.time() + CODE_SECONDS
        return code

    def of_code(self, code: str) -> Session:
        if self.codes.pop(code, 0) < time.time():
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

    def find(self, request: Request) -> Session | None:
        session = self._open.get(request.cookies.get(cookie_name(request), ""))
        return session if session and session.expires > time.time() else None

    def close(self, request: Request) -> None:
        with self._mutex:
            self._open.pop(request.cookies.get(cookie_name(request), ""), None)


class Visit:
    """One request of a signed-in admin. An admin of one tenant sees the sources that are wholly its own."""

    def __init__(self, api: Ragline, kb: KnowledgeBase, tasks: Tasks, session: Session) -> None:
        self.api, self.kb, self.tasks, self.session = api, kb, tasks, session
        try:
            self.config, self.config_error = current_project(self.kb).config, ""
        except RaglineError as error:  # The pages then go by the config that the server started with.
            self.config, self.config_error = self.kb.config, str(error)
        owners: dict[str, set[str]] = defaultdict(set)
        recorded = [(name, source.settings) for name, source in self.kb.ledger.query(records.sources).items()]
        for name, settings in [*recorded, *self.config.sources.items()]:
            owners[name] |= tenants_of(settings)
        tenant = session.tenant
        self.sources = [name for name in owners if tenant is None or owners[name] == {tenant}]
        self.tenants = [tenant] if tenant else sorted(set[str]().union(*owners.values()))
        self.share = Share(tenant, self.sources) if tenant else None
        # An index with no source belongs to no tenant, so one tenant's admin does not see all of it.
        self.sees_all = tenant is None or 0 < len(self.sources) == len(owners)

    def cause(self, error: Exception | str) -> str:
        """Returns the error's text if this admin may see it. It may name hosts and other tenants' paths."""
        return str(error) if self.sees_all else "The cause is shown to an admin of all tenants."

    def sees(self, source: str) -> bool:
        return self.sees_all or source in self.sources

    def owns(self, tenant: str) -> bool:
        return self.session.tenant in (None, tenant)

    def own_tasks(self) -> list[Task]:
        return [task for task in self.tasks.recent if self.sees_all or task.tenant == self.session.tenant]

    def generations(self) -> list[Generation]:
        return self.kb.ledger.query(records.kept_generations)

    def generation(self, id: int | None = None) -> Generation:
        """Returns the generation with this id, or with no id the live one."""
        if id is None:
            return require_live(self.kb)
        if found := [kept for kept in self.generations() if kept.id == id]:
            return found[0]
        raise HTTPException(404, f"There is no generation {id}.")

    def document(self, id: UUID, generation: int | None = None) -> StoredDocument:
        if found := self.api.document(str(id), generation=generation, share=self.share):
            return found
        raise HTTPException(404, "There is no such document.")


def cookie_name(request: Request) -> str:
    """Names the cookie by the port. Cookies ignore ports, so two servers on a host would share one."""
    port = re.search(r":(\d{1,5})$", request.headers.get("host", ""))
    return f"ragline-{port[1]}" if port else "ragline"


async def _form(request: Request) -> dict[str, str]:
    """Reads a posted form, and refuses it if the browser says that it came from another site."""
    if request.method != "POST":
        return {}
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    other_origin = origin and urlsplit(origin).netloc != request.headers.get("host")
    if site != "same-origin" and (site or other_origin):
        raise HTTPException(403, "That form came from another site. Nothing was changed.")
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


def _visit(request: Request, form: Form) -> Visit:
    state = request.app.state
    if not (session := state.sessions.find(request)):
        kind, _, token = request.headers.get("authorization", "").partition(" ")
        if kind.lower() != "bearer":
            raise HTTPException(401, "")
        session = state.sessions.of_token(token)
    sent = form.get("csrf", "").encode()
    if request.method == "POST" and not hmac.compare_digest(sent, session.csrf.encode()):
        raise HTTPException(403, "That form is out of date. Nothing was changed. Load its page again.")
    visit = request.state.visit = Visit(state.api, state.kb, state.tasks, session)
    return visit


Visitor = Annotated[Visit, Depends(_visit)]
