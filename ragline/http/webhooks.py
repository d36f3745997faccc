"""Verifies a webhook's signature, and finds the paths of the source that it is about."""

import hmac
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote_plus

from pydantic import ValidationError
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from ragline.schemas.config import SourceSettings
from ragline.schemas.jobs import UpdateRequest
from ragline.schemas.urls import public_url

# GitHub cuts its lists of commits and files short without saying so. These numbers are below its caps.
_MANY_COMMITS, _MANY_FILES = 20, 1000
_ID_HEADERS = ("webhook-id", "x-github-delivery", "idempotency-key")
_GITEA_HEADERS = {"x-gitea-event", "x-forgejo-event", "x-gogs-event"}  # These hosts send GitHub's too.

Paths = list[str] | None  # Empty: the whole source. None: nothing to do.


class BadSignature(Exception):
    """The signature or token is wrong, missing or stale."""


class Delivery(NamedTuple):
    id: str | None
    paths: tuple[str, ...]  # Empty: the whole source.


def read_webhook(
    settings: SourceSettings, secret: str, headers: Mapping[str, str], body: bytes
) -> Delivery | None:
    """Returns None if there is nothing to do. Raises BadSignature, or ValueError for a bad body."""
    headers = {name.lower(): value for name, value in headers.items()}
    _authenticate(secret, headers, body)
    try:
        if (paths := _paths(settings, headers, _payload(headers, body))) is None:
            return None
        checked = UpdateRequest(source="", paths=tuple(dict.fromkeys(paths))).paths
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    except KeyError as error:
        raise ValueError(f"the body lacks the field {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("the body does not have the shape that its sender documents") from None
    return Delivery(next(filter(None, map(headers.get, _ID_HEADERS)), None), checked)


def _authenticate(secret: str, headers: dict[str, str], body: bytes) -> None:
    if not secret:
        raise BadSignature("the source has no secret")
    if "webhook-signature" in headers:
        is_base64 = re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]+=*", secret)
        try:
            Webhook(secret if is_base64 else secret.encode()).verify(body, headers, json_parse=False)
        except (WebhookVerificationError, EmptyWebhookSecretError, ValueError) as error:
            raise BadSignature("the signature is wrong, or its timestamp is over 5 minutes off") from error
        return
    if given := headers.get("x-hub-signature-256"):
        expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    elif given := headers.get("x-gitlab-token"):
        expected = secret
    elif given := headers.get("authorization"):  # MinIO's versions differ on whether they add `Bearer`.
        given, expected = given.removeprefix("Bearer "), secret.removeprefix("Bearer ")
    else:
        raise BadSignature("there is no signature or token")
    if not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise BadSignature("the signature or token is wrong")


def _payload(headers: dict[str, str], body: bytes) -> dict[str, Any]:
    as_form = "x-github-event" in headers and body.startswith(b"payload=")
    try:
        payload = json.loads(parse_qs(body.decode())["payload"][0] if as_form else body)
    except ValueError as error:
        raise ValueError(f"the body is not JSON: {error}") from None
    if not isinstance(payload, dict):
        raise ValueError("the body is not a JSON object")
    return payload


def _paths(settings: SourceSettings, headers: dict[str, str], payload: dict[str, Any]) -> Paths:
    if event := headers.get("x-github-event"):
        ours = event == "push" and _is_our_branch(settings, payload["ref"], payload["repository"])
        if ours and (headers.keys() & _GITEA_HEADERS or "total_commits" in payload):
            return []  # Gitea and its relatives list only five commits, and do not mark a force push.
        return _github_paths(settings, payload) if ours else None
    if event := headers.get("x-gitlab-event"):
        # GitLab does not mark a force push, and lists no file of the commits that one drops.
        ours = event == "Push Hook" and _is_our_branch(settings, payload["ref"], payload["project"])
        return [] if ours else None
    if payload.get("Event") == "s3:TestEvent":
        return None
    if "Records" in payload:
        return _bucket_paths(settings, payload["Records"])
    data = payload.get("data")
    return _strings((data if isinstance(data, dict) and "paths" in data else payload).get("paths", []))


def _is_our_branch(settings: SourceSettings, ref: str, repository: dict[str, Any]) -> bool:
    branch = settings.branch or repository.get("default_branch")
    return ref == f"refs/heads/{branch}" if branch else ref.startswith("refs/heads/")


def _github_paths(settings: SourceSettings, push: dict[str, Any]) -> Paths:
    commits = push["commits"]
    lists = [commit.get(key, []) for commit in commits for key in ("added", "modified", "removed")]
    files = [file for listed in lists for file in _strings(listed)]
    rewritten = any(push.get(key) for key in ("forced", "created", "deleted"))
    cut_short = len(commits) >= _MANY_COMMITS or not 0 < len(files) < _MANY_FILES
    if rewritten or cut_short or settings.kind != "git":
        return []
    return _below(settings.folder, files)


def _bucket_paths(settings: SourceSettings, records: list[dict[str, Any]]) -> Paths:
    keys = [
        f"{record['s3']['bucket']['name']}/{unquote_plus(record['s3']['object']['key'])}"
        for record in records
        if "ObjectAccessed" not in record.get("eventName", "")  # Else our own reads would cause events.
    ]
    if settings.kind != "bucket":  # If the bucket is mounted, say, its keys are not our paths.
        return [] if keys else None
    return _below(public_url(settings.url).partition("://")[2].strip("/"), keys)


def _below(folder: str, paths: Iterable[str]) -> Paths:
    """Returns the paths that are inside the folder, relative to it."""
    prefix = folder and f"{folder}/"
    inside = tuple(path.removeprefix(prefix) for path in paths if path.startswith(prefix) and path != prefix)
    try:
        return list(UpdateRequest(source="", paths=inside).paths) or None
    except ValidationError:  # An event cannot name a key such as `a//b.md`, so the whole source is read.
        return []


def _strings(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("paths must be a list of strings")
    return value
