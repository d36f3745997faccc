"""Checks a console request's session and form, and works out what its admin may see."""

import hmac
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from fastapi import Depends, Request
from starlette.exceptions import HTTPException

from ragline.api import Ragline
from ragline.http.console.sessions import Session, Sessions
from ragline.http.console.tasks import Task, Tasks, current_project
from ragline.http.intake import recorded_sources
from ragline.pipeline.knowledge_base import KnowledgeBase
from ragline.pipeline.sources.rules import tenants_of
from ragline.schemas.browse import Share
from ragline.schemas.config import Config
from ragline.schemas.errors import RaglineError


@dataclass(frozen=True, slots=True)
class Visit:
    """One request of a signed-in admin. An admin of one tenant sees the sources that are wholly its own."""

    api: Ragline
    kb: KnowledgeBase
    tasks: Tasks
    session: Session
    config: Config  # As the file is now. If that is unusable, as it was when the server started.
    config_error: str
    sources: list[str]
    tenants: list[str]
    sees_all: bool

    @property
    def share(self) -> Share | None:
        return Share(self.session.tenant, self.sources) if self.session.tenant else None

    def cause(self, error: Exception | str) -> str:
        """Returns the error's text if this admin may see it. It may name hosts and other tenants' paths."""
        return str(error) if self.sees_all else "The cause is shown to an admin of all tenants."

    def sees(self, source: str) -> bool:
        return self.sees_all or source in self.sources

    def owns(self, tenant: str) -> bool:
        return self.session.tenant in (None, tenant)

    def own_tasks(self) -> list[Task]:
        return [task for task in self.tasks.recent() if self.sees_all or task.tenant == self.session.tenant]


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
    session = _session(request, state.sessions)
    sent = form.get("csrf", "").encode()
    if request.method == "POST" and not hmac.compare_digest(sent, session.csrf.encode()):
        raise HTTPException(403, "That form is out of date. Nothing was changed. Load its page again.")
    try:
        config, config_error = current_project(state.kb).config, ""
    except RaglineError as error:
        config, config_error = state.kb.config, str(error)
    owners: dict[str, set[str]] = defaultdict(set)
    recorded = [(name, source.settings) for name, source in recorded_sources(state.kb).items()]
    for name, settings in [*recorded, *config.sources.items()]:
        owners[name] |= tenants_of(settings)
    sources = [name for name in owners if session.tenant is None or owners[name] == {session.tenant}]
    tenants = [session.tenant] if session.tenant else sorted(set[str]().union(*owners.values()))
    # An index with no source belongs to no tenant, so one tenant's admin does not see all of it.
    sees_all = session.tenant is None or 0 < len(sources) == len(owners)
    visit = request.state.visit = Visit(
        state.api, state.kb, state.tasks, session, config, config_error, sources, tenants, sees_all
    )
    return visit


def _session(request: Request, sessions: Sessions) -> Session:
    kind, _, token = request.headers.get("authorization", "").partition(" ")
    if session := sessions.find(request.cookies.get(cookie_name(request), "")):
        return session
    if kind.lower() == "bearer":
        return sessions.of_token(token)
    raise HTTPException(401, "")


Visitor = Annotated[Visit, Depends(_visit)]
