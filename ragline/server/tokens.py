"""Bearer tokens: our own, under a shared key, and an identity provider's, under its published ones."""

import os
import secrets
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jwt
from pydantic import ValidationError

from schemas.access import Reader
from schemas.config import Project, ServerSettings
from schemas.errors import PassingError, RaglineError

SCOPES = frozenset({"search", "write", "metrics", "admin"})
_ISSUER = "ragline"
_OURS = "HS256"
_PROVIDERS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_OUR_CLAIMS = ServerSettings()


class BadToken(Exception):
    """The message says why, and quotes nothing of the token."""


@dataclass(frozen=True, slots=True)
class Grant:
    scopes: frozenset[str]
    reader: Reader
    all_tenants: bool = False  # In the console.
    expires: float = field(default=0, compare=False)


def signing_key(project: Project) -> str:
    if project.config.server.token_key:
        return project.config.server.token_key.get_secret_value()
    file = project.state / "token.key"
    if not file.exists():
        from pipeline.base import KnowledgeBase

        with KnowledgeBase(project, create=True), tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # Another process was first, and its key holds.
                os.link(draft.name, file)
    if len(key := file.read_text(errors="replace").strip()) < 32:
        raise RaglineError(f"{file} is too short for a key. Remove it, and make the tokens again.")
    return key


def issue(project: Project, scope: str, reader: Reader, seconds: int, all_tenants: bool = False) -> str:
    claims = {"iss": _ISSUER, "aud": project.config.server.audience, "exp": int(time.time()) + seconds}
    granted = {"scope": scope} | reader.model_dump() | ({"all_tenants": True} if all_tenants else {})
    return jwt.encode(claims | granted, signing_key(project), _OURS)


class Verifier:
    def __init__(self, project: Project) -> None:
        self._settings = project.config.server
        self._key = signing_key(project)
        url = self._settings.jwks_url
        self._provider = jwt.PyJWKClient(url, lifespan=300, timeout=5) if url else None

    def may_block(self, token: str) -> bool:
        """Whether `verify` may have to ask the provider."""
        with suppress(jwt.PyJWTError):
            return bool(self._provider) and jwt.get_unverified_header(token).get("alg") != _OURS
        return False

    def verify(self, token: str) -> Grant:
        """Each kind of key has its own algorithms, so a token's header cannot choose a weaker check."""
        settings = self._settings
        try:
            if self._provider and self.may_block(token):
                key = _provider_key(self._provider, token)
                return _grant(self._decode(token, key, _PROVIDERS, settings.issuer), settings)
            claims = self._decode(token, self._key, [_OURS], _ISSUER)
            return replace(_grant(claims, _OUR_CLAIMS), all_tenants=claims.get("all_tenants") is True)
        except jwt.ExpiredSignatureError:
            raise BadToken("The token has expired.") from None
        except jwt.PyJWTError as error:
            raise BadToken(f"The token is not valid ({type(error).__name__}).") from None
        except ValidationError:
            raise BadToken("The token names no tenant, or its principals are not names.") from None

    def _decode(
        self, token: str, key: jwt.PyJWK | str, algorithms: list[str], issuer: str | None
    ) -> dict[str, Any]:
        return jwt.decode(
            token,
            key,
            algorithms,
            audience=self._settings.audience,
            issuer=issuer,
            options={"require": ["exp", "aud", "iss"], "verify_iat": False},  # A provider's clock may lead.
        )


def _provider_key(provider: jwt.PyJWKClient, token: str) -> jwt.PyJWK:
    try:
        return provider.get_signing_key_from_jwt(token)
    except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, OSError, ValueError):
        raise PassingError("Cannot get the identity provider's keys from server.jwks_url.") from None


def _grant(claims: dict[str, Any], names: ServerSettings) -> Grant:
    given, principals = claims.get(names.scope_claim), claims.get(names.principals_claim, ())
    words = given.split() if isinstance(given, str) else given if isinstance(given, list) else []
    scopes = frozenset(scope for scope in SCOPES if names.scope_prefix + scope in words)
    reader = Reader(
        tenant=claims.get(names.tenant_claim, names.default_tenant),
        principals=(principals,) if isinstance(principals, str) else principals,
    )
    return Grant(SCOPES if "admin" in scopes else scopes, reader, expires=float(claims["exp"]))
