"""A real server with two tenants, and a real browser."""

import os
import shutil

import pytest

from tests.console.kit import furnish
from tests.http.running import Server
from tests.kit import FakeModel, Home


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """For tests that change nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", "")
        home = Home(tmp_path_factory.mktemp("console") / "home", FakeModel().install(patch.setattr))
        furnish(home)
        with Server(home.root) as server:
            server.operator = home.run("token", "--scope", "admin", "--all-tenants").stdout.strip()
            yield server


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def page(browser):
    """Fails the test if a page runs a script, breaks its own policy, or asks another host for anything."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it.url))
        yield page
    assert not faults
