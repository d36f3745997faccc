"""Rewrites the generated parts of the docs: python docs/generate.py

A page marks a part with `<!-- generated: NAME -->` and `<!-- end generated -->`, and PARTS names the function
that writes it. FILES are generated whole.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from typer.main import get_command

from ragline.cli import app
from ragline.schemas.config import Config
from ragline.schemas.payload import INDEXED_FIELDS, Payload

DOCS = Path(__file__).parent
_PART = re.compile(r"(<!-- generated: (\S+) -->\n)(?:(?!<!-- generated:).)*?(<!-- end generated -->)", re.S)
_SHARED_OPTIONS = ("--config", "--json", "--prefect")
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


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


def commands() -> dict[str, Any]:
    """Read as data, since the help that Typer prints varies with the terminal."""
    group: Any = get_command(app)
    return {name: command for name, command in group.commands.items() if not command.hidden}


def cli_commands() -> str:
    every = commands()
    shared = {param.opts[0]: param for param in every["sync"].params if is_shared(param)}
    parts = [" · ".join(f"[{name}](#{name})" for name in every) + "\n"]
    parts += ["## Shared options\n", parameters(shared[name] for name in _SHARED_OPTIONS)]
    for name, command in every.items():
        shown = [param for param in command.params if not param.hidden]
        own = [param for param in shown if param.help and not is_shared(param)]
        parts += [f"## {name}\n", " ".join(command.help.split()) + "\n"]
        parts += [f"```text\n{usage(name, shown)}\n```\n", *([parameters(own)] if own else [])]
    return "\n".join(parts)


def is_shared(parameter: Any) -> bool:
    return parameter.opts[0] in _SHARED_OPTIONS


def usage(name: str, shown: Iterable[Any]) -> str:
    lines = [f"ragline {name}"]
    for param in sorted(shown, key=lambda param: param.param_type_name == "option"):
        word = (written(param) if param.required else f"[{written(param)}]") + "..." * param.multiple
        if len(lines[-1]) + len(word) > 100:
            lines.append("   ")
        lines[-1] += f" {word}"
    return "\n".join(lines)


def written(parameter: Any) -> str:
    """As it is typed: `--mode hybrid|dense|bm25`."""
    value = parameter.metavar or "|".join(choices(parameter)) or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return str(value)
    names = "/".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {value}"


def choices(parameter: Any) -> tuple[str, ...]:
    kind = parameter.type_descriptor.annotation
    return get_args(kind) if get_origin(kind) is Literal else ()


def parameters(shown: Iterable[Any]) -> str:
    def row(param: Any) -> tuple[str, str, str]:
        default = "" if param.default is None or param.default is False else f"`{param.default}`"
        bounds = (
            ""
            if param.min is None
            else f" From {param.min}{'' if param.max is None else f' to {param.max}'}."
        )
        return f"`{written(param)}`", default, param.help + bounds

    return table(("Argument", "Default", "Meaning"), map(row, shown))


def config_keys() -> str:
    return "\n".join(section(Config, "", "RAGLINE_"))


def section(model: type[BaseModel], name: str, prefix: str | None, header: str = "[{}]") -> list[str]:
    """A TOML table, then those within it. A list of tables has one variable, and its keys have none."""
    schema, rows, within = model.model_json_schema(), [], []
    for key, field in model.model_fields.items():
        if key not in schema["properties"]:  # Ragline fills it in, and users cannot set it.
            continue
        path, variable = f"{name}.{key}".lstrip("."), prefix and prefix + key.upper()
        holder, inner = get_origin(field.annotation), model_in(field.annotation)
        meaning = field.description or ""
        if inner and holder is tuple:
            within += section(inner, path, None, "[[{}]]")
            meaning = meaning or f"Each is a `[[{path}]]`, as below."
        elif inner:
            named = holder is dict
            within += section(inner, path + ".NAME" * named, f"{variable}{'__NAME' * named}__")
            continue
        elif not name:  # A table whose keys are the user's own.
            within += [f"## `[{key}]`\n", f"{meaning} Its variables are `{variable}__KEY`.\n"]
            continue
        if not meaning:
            raise ValueError(f"The setting {path} has no description.")
        value = None if field.is_required() else field.get_default(call_default_factory=True)
        default = "" if value is None else f"`{json.dumps(to_jsonable_python(value))}`"
        row = [f"`{key}`", toml_type(schema["properties"][key], schema.get("$defs", {}))]
        row += ["required" if field.is_required() else default, meaning]
        rows.append([*row, f"`{variable}`"] if variable else row)
    head = ["Key", "Type", "Default", "Meaning", *(["Variable"] if prefix else [])]
    return [f"## `{header.format(name)}`\n", table(head, rows), *within] if rows else within


def model_in(annotation: Any) -> type[BaseModel] | None:
    for kind in (annotation, *get_args(annotation)):
        if not get_origin(kind) and isinstance(kind, type) and issubclass(kind, BaseModel):
            return kind
    return None


def toml_type(schema: dict[str, Any], defined: dict[str, Any]) -> str:
    if "$ref" in schema:
        return toml_type(defined[schema["$ref"].rpartition("/")[2]], defined)
    if "anyOf" in schema:  # TOML has no null: such a key is left out.
        return " or ".join(
            toml_type(choice, defined) for choice in schema["anyOf"] if choice.get("type") != "null"
        )
    if "enum" in schema:
        return ", ".join(f'`"{value}"`' for value in schema["enum"])
    if schema["type"] == "array":
        return f"list of {toml_type(schema['items'], defined)}s"
    name = {"object": "table", "password": "secret"}.get(kind := schema.get("format", schema["type"]), kind)
    bounds = [f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema]
    bounds += [f"≥ {schema['minLength']} characters"] if schema.get("minLength", 0) > 1 else []
    return f"{name} {', '.join(bounds)}".strip()


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return line(head) + "|---" * len(head) + "|\n" + "".join(map(line, rows))


PARTS: dict[str, Callable[[], str]] = {
    "cli-commands": cli_commands,
    "config-keys": config_keys,
    "payload-fields": payload_fields,
}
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
