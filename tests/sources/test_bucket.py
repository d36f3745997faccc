import os
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from ragline.pipeline.plan.recorded_sources import known_sources
from ragline.pipeline.sources.bucket import Bucket
from tests.kit import counts
from tests.sources.kit import SECRET, check_failure, check_life_cycle, configure


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(home, endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(home.root / "none"))
    s3 = boto3.Session("tester", SECRET, region_name="us-east-1").resource("s3", endpoint_url=endpoint)
    bucket = s3.create_bucket(Bucket=uuid.uuid4().hex, ACL="public-read")
    options = f'options = {{ key = "tester", secret = "{SECRET}", endpoint_url = "{endpoint}" }}'
    configure(home, f"s3://{bucket.name}/docs", options)
    return bucket


def test_life_cycle_and_a_bucket_that_is_gone(home, bucket):
    bucket.put_object(Key="docs/", Body=b"")
    bucket.put_object(Key="docs2/x.md", Body=b"Beside the source.")
    check_life_cycle(
        home,
        Bucket,
        lambda name, text: bucket.put_object(Key=f"docs/{name}.md", Body=text),
        lambda name: bucket.Object(f"docs/{name}.md").delete(),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(S3FileSystem, "_call_s3", refuse)
        check_failure(home, "no access for ***")
    bucket.objects.delete()
    bucket.delete()
    assert home.sync(status=1)["held_deletions"] == 2


async def refuse(*arguments, **options):
    raise PermissionError(f"no access for {SECRET}")


def test_sidecars_folders_and_fresh_listings(home, bucket):
    bucket.put_object(Key="docs/hr/", Body=b"")
    bucket.put_object(Key="docs/hr/pay rise.md", Body=b"Salaries rise in May.")
    bucket.put_object(Key="docs/hr/pay rise.md.meta.json", Body=b'{"acl": ["hr"]}')
    bucket.put_object(Key="docs/empty.md", Body=b"")
    bucket.put_object(Key="docs//odd.md", Body=b"Under a folder with no name.")
    assert counts(home.sync()) == {"added": 1, "skipped": 2}
    assert home.found("salaries") == []
    assert home.found("salaries", "--principal", "hr") == ["hr/pay rise.md"]
    with home.open() as kb:
        connector = kb.connector(known_sources(kb)["docs"])
        assert "new.md" not in connector.list().files
        bucket.put_object(Key="docs/new.md", Body=b"New.")
        assert "new.md" in connector.list().files


def test_a_public_bucket_needs_no_config(home, bucket):
    bucket.put_object(Key="a.md", Body=b"The aardvark digs.", ACL="public-read")
    home.config.write_text("")
    assert counts(home.sync(f"s3://{bucket.name}")) == {"added": 1}


def test_another_file_system(home):
    configure(home, home.docs.as_uri())
    home.write("sub/a.md", "The aardvark digs.")
    (home.docs / "link.md").symlink_to(home.config)
    assert counts(home.sync()) == {"added": 1, "skipped": 1}
    assert home.found("aardvark") == ["sub/a.md"]


def test_a_deleted_folder_that_is_still_listed_is_deleted(home, bucket, monkeypatch):
    """Versioned MinIO goes on listing a prefix that holds only delete markers."""
    for key in ("a.md", "old/b.md", "old/deep/c.md"):
        bucket.put_object(Key=f"docs/{key}", Body=f"The aardvark digs in {key}.")
    home.sync()
    bucket.objects.filter(Prefix="docs/old/").delete()
    call, listable = S3FileSystem._call_s3, False

    async def minio(self, method, *arguments, **options):
        if options.get("Prefix") == "docs/old/" and not listable:
            raise PermissionError("Access Denied")
        reply = await call(self, method, *arguments, **options)
        return (
            reply | {"CommonPrefixes": [{"Prefix": "docs/old/"}]}
            if options.get("Prefix") == "docs/"
            else reply
        )

    monkeypatch.setattr(S3FileSystem, "_call_s3", minio)
    assert counts(home.sync(status=1)) == {"unchanged": 3}
    listable = True
    assert counts(home.sync()) == {"unchanged": 1, "deleted": 2}
    assert home.found("aardvark") == ["a.md"]


def test_a_403_for_a_sidecar_closes_its_document_only_if_the_sidecar_may_exist(home, bucket, monkeypatch):
    """Ceph answers 403 for a missing key when the right to list is limited to a prefix."""
    for name in ("open", "closed", "late", "unknown"):
        bucket.put_object(Key=f"docs/hr/{name}.md", Body=f"The aardvark is {name}.")
    bucket.put_object(Key="docs/hr/closed.md.meta.json", Body=b'{"acl": ["hr"]}')
    call = S3FileSystem._call_s3

    async def ceph(self, method, *arguments, **options):
        if options.get("Key") == "docs/hr/late.md":
            bucket.put_object(Key="docs/hr/late.md.meta.json", Body=b'{"acl": ["hr"]}')
        if options.get("Key", "").endswith(".meta.json") or "unknown" in options.get("Prefix", ""):
            raise PermissionError("Forbidden")
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", ceph)
    assert counts(home.sync(status=1)) == {"added": 1, "failed": 3}
    assert home.found("aardvark") == ["hr/open.md"]
