import pytest

from ragline.schemas.urls import public_url
from tests.sources.kit import SECRET, configure


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://key:a/b+c@files/docs?token=x", "s3://files/docs"),
        ("git+https://token@git.example/a.git", "git+https://git.example/a.git"),
        ("git+ssh://git@git.example:22/a.git", "git+ssh://git@git.example:22/a.git"),
        ("git+ssh://git:password@git.example/a.git", "git+ssh://git.example/a.git"),
        ("https://site.example:8443/@me?page=2", "https://site.example:8443/@me?page=2"),
        ("postgresql://me:1/a@b?@db.example/app?password=x", "postgresql://db.example/app"),
    ],
)
def test_the_public_url_keeps_no_secret(url, public):
    assert public_url(url) == public


@pytest.mark.parametrize(
    ("url", "text", "cause"),
    [
        ("docs", 'acl_column = "readers"', "acl_column is for sql sources"),
        (f"sqlite:///notes.db?key={SECRET}", "", "needs a query"),
        ("git+file:///repository", 'folder = "../up"', "inside the repository"),
    ],
)
def test_settings_that_cannot_work_are_refused(home, url, text, cause):
    configure(home, url, text)
    output = " ".join(home.run("sync", status=2).output.split())
    assert cause in output
    assert SECRET not in output


@pytest.mark.parametrize(
    "source",
    [
        'url = "postgresql://127.0.0.1/app?user=a@b&password=hunter2"\nquery = "SELECT 1"',
        'url = "http://127.0.0.1/"\npages = ["http://me:hunter2@127.0.0.1/a"]',
    ],
)
def test_a_secret_that_could_not_be_kept_out_of_the_ledger_is_refused(home, source):
    home.configure(f"[sources.other]\n{source}")
    error = home.run("status", status=2).stderr
    assert "sources.other" in error and "hunter2" not in error
