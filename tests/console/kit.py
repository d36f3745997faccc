"""Documents for the console's tests, and signing in."""

from tests.kit import prose

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
HOSTILE_PATH = '"><b id=x>&amp; ?#%20\u202e.md'


def furnish(home):
    home.write("leave.md", "# Leave\n\n## Annual\n\nTwelve days of holiday.\n\n## Sick\n\nBring a note.\n")
    home.write("hr/pay.md", "# Pay\n\nThe salary bands are confidential.\n")
    home.write("Nghỉ Phép.md", "# Nghỉ phép\n\nMười hai ngày mỗi năm.\n")
    home.write(HOSTILE_PATH, f"---\ntitle: '{HOSTILE}'\n'<i>': '{HOSTILE}'\n---\n\nMarkup {HOSTILE} stays.\n")
    home.write("long.md", "".join(f"## Part {n}\n\n{prose(n, 1)}\n\n" for n in range(130)))
    home.write("broken.pdf", b"%PDF-1.7 and no more")
    for n in range(60):
        home.write(f"notes/{n:02}.md", f"Note number {n}.")
    (home.root / "globex").mkdir()
    (home.root / "globex/merger.md").write_text("# Merger\n\nGlobex buys Initech.\n")
    (home.root / "globex/bid.pdf").write_text("%PDF-1.7 and no more")
    home.configure(
        '[[sources.docs.rules]]\nglob = "hr/**"\nacl = ["group:hr"]\n'
        '[sources.globex]\nurl = "globex"\ntenant = "globex"\n'
    )
    home.sync(status=1)


def sign_in(page, server, token):
    page.goto(f"{server.url}/console")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
