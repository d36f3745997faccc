import base64
import os
import shutil
import subprocess

import pytest

from ragline.pipeline.sources.git import Repository
from tests.kit import counts
from tests.sources.kit import SECRET, check_failure, check_life_cycle, configure, serving


@pytest.fixture
def git(home, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        subprocess.run(command, cwd=home.docs, check=True, capture_output=True)

    git("init", "-b", "main")
    return git


def commit(git):
    git("add", "-A")
    git("commit", "-m", "Change")


def backend(home, login=f"me:{SECRET}"):
    """git's own HTTP server, behind a password."""

    def answer(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(login.encode()).decode():
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        path, _, query = request.path.partition("?")
        environment = os.environ | {
            "GIT_PROJECT_ROOT": str(home.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        sent = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        output = subprocess.check_output(["git", "http-backend"], input=sent, env=environment)
        head, _, body = output.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body

    return serving(answer)


def test_life_cycle_over_http_with_a_password(home, git, monkeypatch):
    commands, popen = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda self, it, **how: commands.append(it) or popen(self, it, **how)
    )
    with backend(home) as host:
        configure(home, f"git+http://me:{SECRET}@{host}/docs", 'folder = "manual"')
        home.write("outside.md", "The antelope is not in the folder.")
        check_life_cycle(
            home,
            Repository,
            lambda name, text: (home.write(f"manual/{name}.md", text), commit(git)),
            lambda name: ((home.docs / f"manual/{name}.md").unlink(), commit(git)),
        )
        configure(home, f"git+http://other:{SECRET}@{host}/docs", 'folder = "manual"')
        check_failure(home, "Authentication failed")
        configure(home, f"git+http://{host}/docs", 'folder = "manual"')
        check_failure(home, "prompts disabled")
    assert "fetch" in str(commands)
    assert SECRET not in str(commands)


def test_links_submodules_branches_and_a_damaged_copy(home, git):
    home.write("a.md", "The aardvark digs.")
    (home.docs / "link.md").symlink_to("a.md")
    git("add", "-A")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    git("commit", "-m", "Start")
    home.config.write_text("")
    report = home.sync(f"git+{home.docs.as_uri()}")
    assert {it["path"]: it["reason"] for it in report["skipped"]} == {
        "link.md": "link",
        "library": "submodule",
    }

    git("checkout", "-b", "next")
    home.write("b.md", "The badger sleeps.")
    (home.docs / "a.md.meta.json").symlink_to("elsewhere")
    commit(git)
    git("checkout", "main")
    configure(home, f"git+{home.docs.as_uri()}", 'branch = "next"')
    assert counts(home.sync(status=1))["failed"] == 1
    assert home.found("aardvark badger") == ["b.md"]

    [copy] = home.root.glob(".ragline/sources/*/*")
    (copy / "shallow.lock").touch()
    git("branch", "-f", "next", "main")
    home.sync()
    assert home.found("aardvark badger") == ["a.md"]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_another_users_repository_in_either_object_format(home, git, monkeypatch, object_format):
    shutil.rmtree(home.docs / ".git")
    git("init", "-b", "main", f"--object-format={object_format}")
    configure(home, f"git+{home.docs.as_uri()}")

    def commit_as_its_owner():
        monkeypatch.delenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", raising=False)
        commit(git)
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")

    check_life_cycle(
        home,
        Repository,
        lambda name, text: (home.write(f"{name}.md", text), commit_as_its_owner()),
        lambda name: ((home.docs / f"{name}.md").unlink(), commit_as_its_owner()),
    )


@pytest.mark.parametrize(("user", "password"), [("me", SECRET), (SECRET, "")], ids=["name", "token"])
def test_a_user_name_with_no_password_asks_the_users_helpers(home, git, monkeypatch, user, password):
    home.write("a.md", "The aardvark digs.")
    commit(git)
    store, config = home.root / "credentials", home.root / "gitconfig"
    config.write_text(f"[credential]\nhelper = store --file={store}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    with backend(home, f"{user}:{password}") as host:
        stored = f"http://other:wrong@{host}\nhttp://me:{SECRET}@{host}\n"
        store.write_text(stored)
        configure(home, f"git+http://{user}@{host}/docs")
        assert counts(home.sync()) == {"added": 1}
    assert store.read_text() == stored
