"""The pages' links lead somewhere, and their examples fit the config and the commands."""

import re
import shlex
import tomllib
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from pydantic import ValidationError

from docs.generate import DOCS, choices, commands
from ragline.schemas.config import Config
from tests.kit import ROOT

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
COMMANDS = commands()
# Where a command starts: on a line, after an operator or in $(...), behind variables or `compose exec`.
CALL = re.compile(
    r"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*(?:docker compose exec (?:-\S+ )*\S+ )?(?:\S*bin/)?ragline +(.*)", re.M
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(page, language):
    return [it.content for it in tokens(page) if it.type == "fence" and it.info == language]


def links(page):
    inline = [it for token in tokens(page) for it in token.children or ()]
    return [it.attrs.get("href") or it.attrs["src"] for it in inline if it.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(it.content for it in heading.children)
            slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (
            target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))
        ):
            yield link


def unknown_words(script):
    """The commands, options and choices that `ragline` would refuse."""
    for call in CALL.findall(script.replace("\\\n", " ")):
        lexer = shlex.shlex(call, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        name, *words = lexer
        end = next((at for at, word in enumerate(words) if set(word) <= set("();<>|&")), len(words))
        if name in COMMANDS:
            options = {option: it for it in COMMANDS[name].params for option in it.opts}
            for word, value in zip(words[:end], [*words[1:], ""], strict=False):
                if word.startswith("--") and word != "--help":
                    if not (option := options.get(word.partition("=")[0])):
                        yield word
                    elif (allowed := choices(option)) and (word.partition("=")[2] or value) not in allowed:
                        yield f"{word} {value}"
        elif name != "--help":
            yield name
        yield from unknown_words(" ".join(map(quoted, words[end:])))


def quoted(word):
    return word if set(word) <= set("();<>|&") else shlex.quote(word)


@each_page
def test_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


@each_page
def test_toml_blocks_are_valid_configs(page):
    for block in blocks(page, "toml"):
        try:
            Config.model_validate(tomllib.loads(block))
        except (tomllib.TOMLDecodeError, ValidationError) as error:
            pytest.fail(f"{block}\n{error}")


@each_page
def test_shell_blocks_name_real_commands_and_options(page):
    assert [word for block in blocks(page, "sh") for word in unknown_words(block)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links(README))


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# `[a.B]` c\n\n[1](#ab-c) [2](page.md) [3](https://x.example) [4](#d) ![5](gone.png)")
    assert list(broken_links(page)) == ["#d", "gone.png"]


@pytest.mark.parametrize(
    ("script", "unknown"),
    [
        ("ragline search 'a --b' --mode=bm25 | jq --raw-output  # ragline x --y", []),
        ("pg_dump -U ragline ragline", []),
        ("A=1 ragline synk", ["synk"]),
        ("T=$(ragline token --scope root)", ["--scope root"]),
        ("ragline sync && ragline gc \\\n --force", ["--force"]),
        ("docker compose exec server ragline status --dry-run", ["--dry-run"]),
    ],
)
def test_a_wrong_command_is_found(script, unknown):
    assert list(unknown_words(script)) == unknown
