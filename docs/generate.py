"""Rewrites the generated parts of the docs: python docs/generate.py

A page marks a part with `<!-- generated: NAME -->` and `<!-- end generated -->`, and PARTS names the function
that writes it. FILES are generated whole.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from schemas.payload import INDEXED_FIELDS, Payload

DOCS = Path(__file__).parent
_PART = re.compile(r"(<!-- generated: (\S+) -->\n)(?:(?!<!-- generated:).)*?(<!-- end generated -->)", re.S)


def payload_schema() -> dict[str, Any]:
    """As a reader meets it: every field is there, and a later release may add more."""
    schema = Payload.model_json_schema(mode="serialization")
    del schema["additionalProperties"]
    fields = schema["properties"]
    for field in fields.values():
        del field["title"]
    fields["payload_version"]["const"] = fields["payload_version"].pop("default")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | schema | {"title": "The payload of a Ragline point", "required": list(fields)}


def payload_fields() -> str:
    rows = [
        (f"`{name}`", type_name(field), "yes" if name in INDEXED_FIELDS else "", field["description"])
        for name, field in payload_schema()["properties"].items()
    ]
    return table(("Field", "Type", "Indexed", "Meaning"), rows)


def type_name(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(type_name, schema["anyOf"]))
    if schema["type"] == "array":
        return f"list of {type_name(schema['items'])}s"
    return str(schema.get("format", schema["type"]))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return line(head) + "|---" * len(head) + "|\n" + "".join(map(line, rows))


PARTS: dict[str, Callable[[], str]] = {"payload-fields": payload_fields}
FILES: dict[str, Callable[[], str]] = {
    "payload.schema.json": lambda: json.dumps(payload_schema(), indent=2) + "\n"
}


def fill(page: str) -> str:
    filled, count = _PART.subn(lambda part: part[1] + PARTS[part[2]]() + part[3], page)
    if count != page.count("<!-- generated:"):
        raise ValueError("A generated part has no `<!-- end generated -->`.")
    return filled


def outdated(docs: Path = DOCS) -> dict[Path, str]:
    """The files that differ from the code, and what they should hold."""
    wanted = {page: fill(page.read_text("utf-8")) for page in sorted(docs.glob("*.md"))}
    wanted |= {docs / name: write() for name, write in FILES.items()}
    return {
        file: text for file, text in wanted.items() if not file.exists() or file.read_text("utf-8") != text
    }


if __name__ == "__main__":
    for file, text in outdated().items():
        file.write_text(text, "utf-8", newline="\n")
        print(f"Wrote docs/{file.name}")
