from datetime import UTC, datetime

import pytest

from ragline.pipeline.parse import parse_document
from ragline.pipeline.parse.text.front_matter import read_front_matter
from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", [".md", ".txt", ""])
@pytest.mark.parametrize(
    "text",
    [
        "---\nacl: [group:hr]\n---\nText",
        "\r\n\r\n--- \r\nACL:\r\n- group:hr\r\n---",
        '+++\nacl = ["group:hr"]\n+++\n',
    ],
)
def test_acl_is_read_however_the_file_is_saved(text: str, suffix: str, encoding: str) -> None:
    assert read_front_matter(text.encode(encoding), suffix) == {"acl": ["group:hr"]}


@pytest.mark.parametrize(
    "text",
    [
        "---\nacl: [group:hr\n---\n",
        "---\nacl:[group:hr]\n---\n",
        "---\ntitle: a: b\nacl: [x]\n---\n",
        "---\nacl: [x]\n\nNever closed",
        "---\nacl: [x]\n'acl': [y]\n---\n",
        "---\nacl: [x]\nday: 2026-13-45\n---\n",
        "---\nacl: &loop [*loop]\n---\n",
        "+++\nacl = [x]\n+++\n",
        pytest.param("---\nacl: [x]\n---\n" + "\0\1\2" * 99, id="binary"),
        pytest.param(f"---\n{BOMB}acl: [x]\n---\n", id="alias bomb"),
    ],
)
def test_an_acl_that_cannot_be_read_is_an_access_error(text: str) -> None:
    with pytest.raises(DocumentError) as caught:
        read_front_matter(text.encode(), ".md")
    assert caught.value.stage == "access"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "head",
    [
        "---\nacls: [group:hr]\n---",
        "---\nAccess-List: hr\n---",
        "---\nallowed_groups: [hr]\n---",
        "---\nreaders: [group:hr]\n---",
        "---\nacls: [group:hr\n---",
        "---\nacl group:hr\n---",
        "---\ntitle: Pay\nACL 'group:hr', 'user:an'\n---",
        "---\nacl; group:hr\n---",
        "---\nacl hr\n---",
        "---\nacl hr, it\n---",
        "---\nacl\n  - hr\n---",
        "---\nacl group: hr\n---",
        "---\ntitle: Pay\n  acl group:hr\n---",
        "---\nreaders group:hr\n---",
        '+++\nacl "group:hr"\n+++',
        "<!-- x -->\n---\nacl group:hr\n---",
        "acl group:hr",
        '+++\n[params]\nacl = ["group:hr"]\n+++',
        "---\nmetadata:\n  acl: [hr]\n---",
        "---\ntags:\n  - acl: hr\n---",
        "---\n- acl: [hr]\n---",
        "---\ntitle: Pay\n  acl: [hr]\n---",
        "---\nsummary: |\n  Pay.\n  acl: [hr]\n---",
        "<!-- Generated.\n\nDo not edit. -->\n\n---\ntitle: Pay\n\nacl: [hr]\n---",
        "<!-- x -->\n---\nmetadata:\n  acls:\n    - hr\n---",
        "<!-- x -->\n---\nreaders: [group:hr]\n---",
        "# A comment\r\n---\r\nacl: hr\r\n---",
        '// A comment\n+++\nacl = ["hr"]\n+++',
        '// A comment\n+++\ntags = [\n  "a",\n]\nacl = ["hr"]\n+++',
        "DRAFT\n---\nacl:\n- hr\n---",
        "\u200b---\nacl: [hr]\n---",
        "----\nacl: [hr]\n----",
        "--- # settings\nacl: [hr]\n---",
        "title: Pay\nacl: [hr]\n---",
        "<!-- acl: [hr] -->",
        "<!--\n---\nacl: [hr]\n---\n-->",
        "---\ntitle: Pay\n---\nacl: [hr]",
        "---\ntitle: Pay\n---\n---\nacl: [hr]\n---",
    ],
)
def test_a_misplaced_acl_is_an_access_error_that_says_how_to_write_it(head: str, encoding: str) -> None:
    with pytest.raises(DocumentError, match="Start the file with a --- line, then acl: ") as caught:
        read_front_matter(f"{head}\n\nThe pay bands.\n".encode(encoding), ".md")
    assert caught.value.stage == "access"


@pytest.mark.parametrize(
    "text",
    [
        "---\noracle: [db]\ntags: [acl, acls]\ntitle: 'Redis, acl: a guide'\n---\nText",
        "---\naccess: public\nreaders: [beginners]\nowner: group:hr\n---\nText",
        "---\nsummary: >\n  ACL: what it is for\n---\nText",
        "---\n# acl: [hr]\ntitle: Open again\n---\nText",
        "---\ntitle: Access\n---\n```yaml\n---\nacl: [hr]\n---\n```",
        "---\n\nA rule opens this page.\n\n```\nacl: [hr]\n```",
        "# Access\n\n```\n---\nacl: [hr]\n---\n```",
        "# Access\n\n    ---\n    acl: [hr]\n    ---",
        "# Access\n\nWrite this:\n\n---\nacl: [hr]\n---",
        "Example:\n```\nacl: [hr]\n```",
        "Example:\n\n    acl: [hr]",
        "<pre>\n---\nacl: [hr]\n---\n</pre>",
        "Terms\n---\nACL: a list of who may read a file.",
        "ACL: [access control list](acl.md)",
        "bucket: logs\nacl: private",
        "---\nACL injuries\n---\nText",
        "---\nacl is short for access control list\n---\nText",
        "---\nsummary: >\n  How to set an\n  acl properly\n---\nText",
    ],
)
def test_an_ordinary_page_is_not_taken_for_one_with_an_acl(text: str) -> None:
    assert "acl" not in read_front_matter(text.encode(), ".md")


def test_a_file_whose_acl_is_misspelt_is_hidden_until_it_is_mended(home) -> None:
    home.write("pay.md", "Salaries.")
    home.sync()
    home.write("pay.md", "---\nacls: [group:hr]\n---\nSalaries.")
    assert "`acls`" in home.run("sync", status=1).output
    assert home.found("salaries") == []
    home.write("pay.md", "---\nacl: [group:hr]\n---\nSalaries.")
    home.sync()
    assert home.found("salaries", "--principal", "group:hr") == ["pay.md"]


@pytest.mark.parametrize("inside", ["title: [broken", "Just a sentence between rules."])
def test_other_unreadable_front_matter_stays_as_text(inside: str) -> None:
    data = f"---\n{inside}\n---\nBody".encode()
    assert read_front_matter(data, ".md") == {}
    assert parse_document(data, ".md", ParsingSettings()).markdown == f"{inside}\n\nBody"


def test_values_are_json() -> None:
    data = b"---\nday: 2026-01-05\n1: {2: .nan}\ndraft: true\n---\n"
    assert read_front_matter(data, ".md") == {"day": "2026-01-05", "1": {"2": "nan"}, "draft": True}


def test_front_matter_enriches_and_only_its_summary_is_text() -> None:
    fields = (
        "title: Leave\nauthors: [HR, Legal]\ndate: 2026-01-05\nlang: vi-VN\ndescription: Days off.\nacl: []"
    )
    document = parse_document(f"---\n{fields}\n---\n# Rules\n\nBody".encode(), ".md", ParsingSettings())
    assert (document.title, document.author, document.language) == ("Leave", "HR, Legal", "vi")
    assert document.created == datetime(2026, 1, 5, tzinfo=UTC)
    assert document.markdown == "# Rules\n\nDays off.\n\nBody"
