"""Issues our own bearer tokens, and verifies those and an identity provider's."""

import logging
import os
import secrets
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jwt
from jwt.types import Options
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from ragline.schemas.access import Name, Reader
from ragline.schemas.config import Project
from ragline.schemas.errors import RaglineError, TransientError

SCOPES = frozenset({"search", "write", "metrics", "admin"})
_ISSUER = "ragline"
_OWN_ALGORITHM = "HS256"
_ASYMMETRIC = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW = 60  # How many seconds a provider's clock may be ahead of ours.
_HEADERS = {"User-Agent": "Ragline"}  # Cloudflare blocks urllib's default user agent.
_NAMES = TypeAdapter(tuple[Name, ...])
_Claims = dict[str, Any]
_log = logging.getLogger("ragline")


class BadToken(HTTPException):
    """A token was refused. The message says why, and quotes nothing of the token."""

    def __init__(self, message: str) -> None:
        super().__init__(401, message, {"WWW-Authenticate": "Bearer"})


@dataclass(frozen=True, slots=True)
class Grant:
    """What a verified token allows."""

    scopes: frozenset[str]
    reader: Reader
    all_tenants: bool = False  # Whether the console shows every tenant.
    expires: float = field(default=0, compare=False)


def signing_key(project: Project) -> bytes:
    """Returns server.token_key, or else the key in the state folder, which is made on first use."""
    if project.config.server.token_key:
        return project.config.server.token_key.get_secret_value().encode()
    file = project.state / "token.key"
    if not file.exists():
        from ragline.pipeline.knowledge_base import KnowledgeBase

        with KnowledgeBase(project, create=True), tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # Another process made its key first, so that one is used.
                os.link(draft.name, file)
    if len(key := file.read_bytes().strip()) < 32:
        raise RaglineError(f"{file} is too short for a key. Remove it, and make the tokens again.")
    return key


def issue(project: Project, scope: str, reader: Reader, seconds: int, all_tenants: bool = False) -> str:
    claims = {"iss": _ISSUER, "aud": project.config.server.audience, "exp": int(time.time()) + seconds}
    granted = {"scope": scope} | reader.model_dump() | ({"all_tenants": True} if all_tenants else {})
    return jwt.encode(claims | granted, signing_key(project), _OWN_ALGORITHM)


class Verifier:
    def __init__(self, project: Project) -> None:
        self._settings = project.config.server
        self._key = signing_key(project)
        url = self._settings.jwks_url
        self._provider = jwt.PyJWKClient(url, lifespan=300, timeout=5, headers=_HEADERS) if url else None
        self._reported_missing: set[str] = set()

    def may_block(self, token: str) -> bool:
        """Says whether `verify` may have to fetch the identity provider's keys."""
        with suppress(jwt.PyJWTError):
            return bool(self._provider) and jwt.get_unverified_header(token).get("alg") != _OWN_ALGORITHM
        return False

    def verify(self, token: str) -> Grant:
        """Returns what the token allows. Each kind of key has fixed algorithms, whatever the token says."""
        try:
            if self._provider and self.may_block(token):
                key = _provider_key(self._provider, token)
                return self._provider_grant(self._decode(token, key, _ASYMMETRIC, self._settings.issuer))
            claims = self._decode(token, self._key, [_OWN_ALGORITHM], _ISSUER)
            reader = Reader(tenant=claims.get("tenant", ""), principals=_names(claims.get("principals", ())))
            all_tenants = claims.get("all_tenants") is True
            return Grant(_scopes(claims.get("scope")), reader, all_tenants, float(claims["exp"]))
        except jwt.ExpiredSignatureError:
            raise BadToken("The token has expired.") from None
        except jwt.PyJWTError as error:
            raise BadToken(f"The token is not valid ({type(error).__name__}).") from None
        except ValidationError:
            raise BadToken("The token's tenant or principals are not names.") from None

    def _decode(self, token: str, key: jwt.PyJWK | bytes, allowed: list[str], issuer: str | None) -> _Claims:
        options: Options = {"require": ["exp", "aud", "iss"], "verify_iat": False}
        claims = jwt.decode(
            token, key, allowed, options, audience=self._settings.audience, issuer=issuer, leeway=_CLOCK_SKEW
        )
        if float(claims["exp"]) <= time.time():  # The leeway is for `nbf`, but PyJWT gives it to `exp` too.
            raise jwt.ExpiredSignatureError
        return claims

    def _provider_grant(self, claims: _Claims) -> Grant:
        settings = self._settings
        scopes = _scopes(_claim(claims, settings.scope_claim or "scope"), settings.scope_prefix)
        if not settings.scope_claim:  # Some providers put into `scope` whatever the client asks for.
            scopes &= {"search"}
        if (tenant := _claim(claims, settings.tenant_claim, settings.default_tenant)) is None:
            raise BadToken("The token names no tenant. Set server.tenant_claim or server.default_tenant.")
        named = settings.principals_claim  # One claim, several, or a table that gives each a prefix.
        named = (named,) if isinstance(named, str) else named
        prefixes = named if isinstance(named, dict) else dict.fromkeys(named, "")
        names = tuple(prefixes[key] + name for key in prefixes for name in self._principals(claims, key))
        return Grant(scopes, Reader(tenant=tenant, principals=names), expires=float(claims["exp"]))

    def _principals(self, claims: _Claims, claim: str) -> tuple[str, ...]:
        if (value := _claim(claims, claim)) is not None:
            return _names(value)
        # These are Entra ID's two ways to say that a user has too many groups for a token.
        if _claim(claims, f"_claim_names.{claim}") or (claim == "groups" and claims.get("hasgroups")):
            raise BadToken(
                f"The identity provider left the claim {claim} out of the token, as it does for a user with "
                "too many groups. Have it send only the groups that are assigned to this application."
            )
        if claim not in self._reported_missing:  # This is no error, since a user may have no groups.
            self._reported_missing.add(claim)
            _log.warning("A token has no claim %s. If no token has it, check server.principals_claim.", claim)
        return ()


def _provider_key(provider: jwt.PyJWKClient, token: str) -> jwt.PyJWK:
    try:
        return provider.get_signing_key_from_jwt(token)
    except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, OSError, ValueError):
        raise TransientError("Cannot get the identity provider's keys from server.jwks_url.") from None


def _claim(claims: _Claims, name: str, default: Any = None) -> Any:
    """Finds a claim by its name, or by a path such as `realm_access.roles`. Names may have dots too."""
    if name in claims:
        return claims[name]
    for key, inner in claims.items():
        leads_there = isinstance(inner, dict) and name.startswith(f"{key}.")
        if leads_there and (value := _claim(inner, name.removeprefix(f"{key}."))) is not None:
            return value
    return default


def _scopes(given: object, prefix: str = "") -> frozenset[str]:
    words = given.split() if isinstance(given, str) else given if isinstance(given, list) else []
    scopes = frozenset(scope for scope in SCOPES if prefix + scope in words)
    return SCOPES if "admin" in scopes else scopes


def _names(given: object) -> tuple[str, ...]:
    return _NAMES.validate_python([given] if isinstance(given, str) else given)
