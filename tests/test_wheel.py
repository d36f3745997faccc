"""The package as users get it: a wheel that is built from the sdist."""

import os
import subprocess
import sys
import tarfile
import zipfile

from tests.kit import ROOT

APP = """
import flows, pipeline, schemas
import ragline

with ragline.open() as kb:
    print(ragline.__file__, schemas.OURS, kb.sync().documents.added)
    print(kb.search("annual leave", mode="bm25").hits[0].parent_text)
"""
PLUGINS = """
def parse_cue(data):
    return "# Leave\\n\\n" + data.decode()

def redact(document):
    return document.map_text(lambda text: text.replace("Lan", "someone"))
"""
CONFIG = """
[sources.docs]
url = "docs"
rules = [{ glob = "*.cue", parser = "ours:parse_cue" }]
[enrich]
steps = ["ours:redact"]
"""


def build(target, project, into):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", into]
    subprocess.run(command, cwd=project, check=True)
    return next(into.glob("*.whl" if target == "wheel" else "*.tar.gz"))


def test_the_wheel_works_in_an_app_that_has_our_folders_names(tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path)) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    [project] = (tmp_path / "sdist").iterdir()
    zipfile.ZipFile(build("wheel", project, tmp_path)).extractall(site := tmp_path / "site")
    assert [folder.name for folder in site.iterdir() if folder.suffix != ".dist-info"] == ["ragline"]
    files = {
        "app.py": APP,
        "ours.py": PLUGINS,
        "ragline.toml": CONFIG,
        "docs/a.cue": "Ask Lan for annual leave.",
    }
    for name, text in (
        files | dict.fromkeys(["schemas.py", "pipeline.py", "flows/__init__.py"], "OURS = 1")
    ).items():
        (tmp_path / "app" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "app" / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": str(site)}
    said = subprocess.check_output(
        [sys.executable, "app.py"], cwd=tmp_path / "app", env=environment, text=True
    )
    assert said.startswith(f"{site}/ragline/__init__.py 1 1\n") and "Ask someone for annual leave." in said
