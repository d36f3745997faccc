"""Source files become a section for each function and class, and keep every line."""

import subprocess
import sys

import pytest

from ragline.pipeline.parse.text.code import parse_code

PYTHON = '''import os

HELP = """
def not_one():
"""


# Reads it.
@cache
def load(
    path,
):
    def inner():
        pass


class Store(Base):
    size = 1

    async def get(self):
\t\treturn 1

main()
'''
SOURCES = {
    ".py": (PYTHON, ["load", "Store", ">get", "(top level)"]),
    ".go": (
        "package a\n\ntype Box struct {\n\tn int\n}\n\nfunc (b *Box) Open() {\n\tgo func() {}()\n}\n",
        ["Box", "Open"],
    ),
    ".java": (
        "/* class Old {\n*/\npublic class A {\n  @Override\n  public List<String> names(int n)\n  {\n"
        "    if (n > 0) {\n    }\n  }\n}\n",
        ["A", ">names"],
    ),
    ".c": (
        "#include <a.h>\nint add(int a);\n\nstatic char *name(int a,\n  int b) {\n  return 0;\n}\n",
        ["name"],
    ),
    ".ts": (
        "export const add = (a: number): number => {\n  return a;\n};\nexport class Cart {\n"
        "  async total(): Promise<number> {\n  }\n}\nexport default function run() {}\n",
        ["add", "Cart", ">total", "run"],
    ),
    ".rs": ("impl<T> Show for Box<T> {\n    pub fn show(&'a self) {\n    }\n}\n", ["Box", ">show"]),
    ".rb": (
        "module Shop\n  class Cart\n    def empty?\n    end\n  end\nend\n",
        ["Shop", ">Cart", ">>empty?"],
    ),
    ".sh": ("#!/bin/sh\nset -e\ndeploy() {\n  echo hi\n}\n", ["deploy"]),
    ".sql": ("CREATE TABLE users (\n  id int\n);\ncreate view adults as\nselect 1;\n", ["users", "adults"]),
}


def code_lines(source: str, suffix: str) -> list[str]:
    blocks = parse_code(source.encode(), suffix).blocks
    return [line for block in blocks if block.kind == "code" for line in block.text.split("\n")[1:-1] if line]


@pytest.mark.parametrize("suffix", SOURCES)
def test_definitions_are_sections_and_every_line_is_kept(suffix: str) -> None:
    source, names = SOURCES[suffix]
    blocks = parse_code(source.encode(), suffix).blocks
    assert [">" * (block.level - 2) + block.text for block in blocks if block.kind == "heading"] == names
    assert code_lines(source, suffix) == [line for line in source.split("\n") if line]


def test_comments_and_decorators_go_with_their_function() -> None:
    assert parse_code(PYTHON.encode(), ".py").blocks[2].text.startswith("```python\n# Reads it.\n@cache\ndef")


@pytest.mark.parametrize("suffix", [".py", ".jl"])
def test_an_oversized_function_is_cut_between_lines(suffix: str) -> None:
    source = "def long():\n" + "".join(f"    a{n} = 1\n    b{n} = 2\n\n" for n in range(900))
    assert len(parse_code(source.encode(), suffix).blocks) > 5
    assert code_lines(source, suffix) == [line for line in source.split("\n") if line]


def test_ordinary_files_do_not_import_langchain() -> None:
    script = "import sys, ragline.pipeline.parse.text.code as c; c.parse_code(b'x = 1', '.py');"
    script += "print(*sys.modules)"
    assert "langchain" not in subprocess.check_output([sys.executable, "-c", script], text=True)
