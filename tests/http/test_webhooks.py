import hmac
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from standardwebhooks.webhooks import Webhook

from ragline.http.webhooks import BadSignature, Delivery, read_webhook
from ragline.schemas.config import SourceSettings

SECRET = "whsec_c2VjcmV0IG9mIHRoZXNlIHRlc3Rz"
FOLDER = SourceSettings(url="/docs")
GIT = SourceSettings(url="git+https://git.example/handbook.git", folder="docs/")
BUCKET = SourceSettings(url="s3://key:password@files/docs/")


def standard(payload, age=0, secret=SECRET):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    time = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "Webhook-Id": "one",
        "Webhook-Timestamp": str(int(time.timestamp())),
        "Webhook-Signature": Webhook(secret).sign("one", time, body),
    }, body


def github(event="push", form=False, **changes):
    commits = [{"added": ["docs/a.md", "docs2/x.md"], "modified": ["docs/a.md"], "removed": ["docs/b/c.md"]}]
    push = {"ref": "refs/heads/main", "repository": {"default_branch": "main"}, "commits": commits} | changes
    body = (urlencode({"payload": json.dumps(push)}) if form else json.dumps(push)).encode()
    signature = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()
    return {"X-GitHub-Event": event, "X-GitHub-Delivery": "one", "X-Hub-Signature-256": signature}, body


def gitea(name="Gitea", **changes):
    headers, body = github(**changes)
    return headers | {f"X-{name}-Event": "push"}, body


def gitlab(event="Push Hook", ref="refs/heads/main", token=SECRET):
    push = {"ref": ref, "project": {"default_branch": "main"}, "commits": [{"added": ["docs/a.md"]}]}
    headers = {"X-Gitlab-Event": event, "X-Gitlab-Token": token, "Idempotency-Key": "one"}
    return headers, json.dumps(push).encode()


def s3(*keys, bucket="files", event="s3:ObjectCreated:Put", token=f"Bearer {SECRET}"):
    records = [
        {"eventName": event, "s3": {"bucket": {"name": bucket}, "object": {"key": key}}} for key in keys
    ]
    return {"Authorization": token}, json.dumps({"Records": records}).encode()


@pytest.mark.parametrize(
    ("settings", "sent", "paths"),
    [
        (FOLDER, standard({"type": "changed", "data": {"paths": ["a.md", "hr/"]}}), ("a.md", "hr")),
        (FOLDER, standard({"paths": ["a.md"]}), ("a.md",)),
        (FOLDER, standard({"type": "published", "data": {"id": 3}}), ()),
        (GIT, github(), ("a.md", "b/c.md")),
        (GIT, github(form=True), ("a.md", "b/c.md")),
        (GIT, github(forced=True), ()),
        (GIT, github(commits=[]), ()),
        (GIT, github(commits=[{"added": ["other.md"]}] * 2048), ()),
        (GIT, github(commits=[{"added": [f"{n}.md" for n in range(3000)]}]), ()),
        (GIT.model_copy(update={"branch": "next"}), github(ref="refs/heads/next"), ("a.md", "b/c.md")),
        (FOLDER, github(), ()),
        (GIT, gitlab(), ()),
        (GIT, gitea(), ()),
        (GIT, gitea("Forgejo", commits=[{"added": ["src/a.py"], "removed": None}]), ()),
        (GIT, github(total_commits=6), ()),
        (GIT, github(commits=[{"added": ["docs/a.md", "docs/" + "long/" * 500 + "b.md"]}]), ()),
    ],
)
def test_a_delivery_names_its_paths(settings, sent, paths):
    if "Webhook-Id" in sent[0]:  # Signed when the tests were collected, which may be long ago.
        sent = standard(sent[1])
    assert read_webhook(settings, SECRET, *sent) == Delivery("one", paths)


@pytest.mark.parametrize("token", [SECRET, f"Bearer {SECRET}"])
def test_a_bucket_key_is_decoded_and_loses_the_prefix(token):
    sent = s3("docs%2Fngh%E1%BB%89+ph%C3%A9p%2B1.md", token=token)
    assert read_webhook(BUCKET, SECRET, *sent) == Delivery(None, ("nghỉ phép+1.md",))


@pytest.mark.parametrize("odd", ["docs/a//b.md", "docs//b.md", "docs/%2E%2E/b.md", "docs/a/./b.md"])
def test_a_bucket_key_that_is_no_path_does_not_cost_the_other_keys(odd):
    assert read_webhook(BUCKET, SECRET, *s3("docs/a.md", odd)) == Delivery(None, ())
    assert read_webhook(BUCKET, SECRET, *s3("docs/a.md", f"other/{odd}")) == Delivery(None, ("a.md",))


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        (GIT, github("ping")),
        (GIT, github(ref="refs/heads/other")),
        (GIT, github(ref="refs/tags/main")),
        (GIT, github(commits=[{"added": ["src/a.py"]}])),
        (GIT, gitea(ref="refs/heads/other")),
        (GIT, gitlab("Issue Hook")),
        (GIT, gitlab(ref="refs/heads/other")),
        (BUCKET, s3("docs/a.md", bucket="other")),
        (BUCKET, s3("docs2/a.md")),
        (BUCKET, s3("docs/a.md", event="s3:ObjectAccessed:Get")),
        (BUCKET, ({"Authorization": SECRET}, b'{"Event": "s3:TestEvent"}')),
    ],
)
def test_what_is_not_about_the_source_is_only_acknowledged(settings, sent):
    assert read_webhook(settings, SECRET, *sent) is None


def test_wrong_missing_and_stale_signatures_are_refused():
    for sent in [
        ({}, b"{}"),
        standard({}, age=400),
        standard({}, age=-400),
        standard({}, secret="b3RoZXI="),
        (standard({})[0], b"{ }"),
        (standard({})[0] | {"Webhook-Timestamp": "nan"}, b"{}"),
        (github()[0], b"{}"),
        gitlab(token="é"),
        s3("docs/a.md", token="Bearer "),
    ]:
        with pytest.raises(BadSignature):
            read_webhook(GIT, SECRET, *sent)
    with pytest.raises(BadSignature):
        read_webhook(BUCKET, "", *s3("docs/a.md", token="Bearer "))


def test_githubs_published_signature_passes():
    headers = {
        "X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    }
    with pytest.raises(ValueError, match="not JSON"):
        read_webhook(GIT, "It's a Secret to Everybody", headers, b"Hello, World!")


def test_bad_bodies_are_refused_with_the_cause():
    for sent, cause in [
        (standard(b"\xff"), "not JSON"),
        (standard(b"[" * 100_000), "shape|not JSON"),
        (standard([]), "not a JSON object"),
        (standard({"paths": "a.md"}), "list of strings"),
        (standard({"paths": ["../a.md"]}), "relative to its source"),
        (standard({"paths": ["/a.md"]}), "relative to its source"),
        (standard({"Records": [{}]}), "lacks the field 's3'"),
        (github(commits=3), "shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_webhook(BUCKET, SECRET, *sent)
