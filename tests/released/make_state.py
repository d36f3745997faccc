"""Makes the state that a release leaves, as an archive. Run it once, in a checkout of that release:

PYTHONPATH=. python make_state.py /srv/ragline STATE.tar.xz
"""

import json
import subprocess
import sys
from pathlib import Path

from pipeline.index.events import accept_push
from pipeline.index.sources import known_sources

from schemas.access import Sidecar
from tests.kit import FakeModel, Home, prose

SETTINGS = '[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]\n[sources.inbox]\nurl = "push:"\n'
FILES = {
    "open.md": f"# Everyone\n\nAll may read this. {prose(1)}",
    "nghỉ phép.md": "# Nghỉ phép\n\nAll: mỗi năm có 12 ngày nghỉ phép.",
    "hr/pay.md": f"All salaries. {prose(2)}",
    "front.md": f"---\nacl: [user:an]\nyear: 2026\n---\nAll of An's notes. {prose(3)}",
    "beside.md": f"All that a sidecar closes. {prose(4)}",
    "beside.md.meta.json": {"acl": ["user:an"], "metadata": {"kind": "review"}},
    "before.md": f"All that was renamed away from its sidecar. {prose(5)}",
    "before.md.meta.json": {"acl": ["user:an"]},
    "purged.md": "All about zanzibar.",
    "deleted.md": "All that was deleted.",
    "broken.pdf": "%PDF-1.7 broken",
}


def push(home, path, text, **own):
    with home.open() as base:
        accept_push(base, known_sources(base)["inbox"], path, text and text.encode(), Sidecar(**own), 5, None)


def main(root, archive):
    home = Home(Path(root), FakeModel().install())
    home.configure(SETTINGS)
    for path, content in FILES.items():
        home.write(path, content)
    home.sync(status=1)
    push(home, "closed.md", f"All that was pushed with a list. {prose(6)}", acl=["group:hr"])
    push(home, "tagged.md", "All that was pushed with tags.", metadata={"deal": 7})
    home.write("open.md", FILES["open.md"] + " A second version.")
    (home.docs / "deleted.md").unlink()
    (home.docs / "before.md").rename(home.docs / "after.md")
    home.sync(status=1)
    home.run("purge", "docs", "purged.md")
    home.configure(SETTINGS + '[embedding]\nmodel = "other/model"')
    home.run("rebuild")
    push(home, "queued.md", "All that still waits for a worker, a quokka.")
    found = {it: home.found("all", "--principal", it) for it in ("nobody", "group:hr", "user:an")}
    expected = {"settings": home.settings, "found": found, "points": home.content()}
    (home.root / "expected.json").write_text(json.dumps(expected))
    names = [".ragline", "docs", "expected.json"]
    subprocess.run(["tar", "--sparse", "--format=posix", "-caf", archive, "-C", root, *names], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
