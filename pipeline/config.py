"""Reads ragline.toml and the environment."""

import json
import os
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from schemas.config import Config, Project
from schemas.errors import RaglineError
from schemas.urls import source_type

FILE_NAME = "ragline.toml"
STATE_NAME = ".ragline"
_PREFIX = "RAGLINE_"


def load_project(file: Path | None = None) -> Project:
    named = file or os.environ.get("RAGLINE_CONFIG")
    file = Path(named or FILE_NAME).expanduser().absolute()
    found = bool(named) or os.path.lexists(file)
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig")) if found else {}
    except (OSError, ValueError) as error:
        raise RaglineError(f"Cannot read {file}: {getattr(error, 'strerror', error)}") from error
    _apply_environment(values)
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        where = f"{file} or the {_PREFIX}* variables" if found else f"the {_PREFIX}* variables"
        raise RaglineError(f"Bad settings in {where}: {explain(error, Config)}") from error
    state = Path(os.environ.get("RAGLINE_STATE") or file.parent / STATE_NAME).expanduser().resolve()
    return Project(config=_resolve_paths(config, file.parent), file=file if found else None, state=state)


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Names each wrong key, and never its value, which may be a secret."""
    lines = []
    for item in error.errors():
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            message = "unknown key" + suggest(str(item["loc"][-1]), _keys_at(model, item["loc"][:-1]))
        elif item["type"] == "missing" and item["loc"][::2] == ("sources", "url"):
            message = "missing. A source that has any setting, such as a secret, needs its url too"
        key = ".".join(map(str, item["loc"]))
        lines.append(f"{key}: {message}" if key else message)
    return "; ".join(lines)


def suggest(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1, cutoff=0.4)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def _keys_at(model: Any, location: tuple[int | str, ...]) -> Iterable[str]:
    for part in location:
        if holder := typing.get_origin(model):
            model = typing.get_args(model)[1 if holder is dict else 0]
        else:
            model = model.model_fields[part].annotation
    return list(model.model_fields)


def _apply_environment(values: dict[str, Any]) -> None:
    for variable, text in sorted(os.environ.items()):
        if not variable.startswith(_PREFIX) or "__" not in variable:
            continue
        *sections, key = variable.removeprefix(_PREFIX).lower().split("__")
        table = values
        for section in sections:
            name = next((name for name in table if name.lower().replace("-", "_") == section), section)
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise RaglineError(f"{variable} cannot be set: {name} is not a section.")
        try:
            table[key] = json.loads(text) if text[:1] + text[-1:] in ("[]", "{}") else text
        except ValueError as error:
            raise RaglineError(f"{variable} looks like a list or table but is not JSON: {error}") from error


def _resolve_paths(config: Config, folder: Path) -> Config:
    sources = {
        name: source.model_copy(update={"url": resolve_location(source.url, folder)})
        for name, source in config.sources.items()
    }
    # A service's model is only a name.
    embedding = _with_local(config.embedding, "tokenizer" if config.embedding.url else "model", folder)
    search = _with_local(config.search, "rerank_model", folder)
    rebuild = config.rebuild
    if rebuild.golden:
        rebuild = rebuild.model_copy(update={"golden": str(folder / os.path.expanduser(rebuild.golden))})
    return config.model_copy(
        update={"sources": sources, "embedding": embedding, "search": search, "rebuild": rebuild}
    )


def _with_local(settings: BaseModel, key: str, folder: Path) -> BaseModel:
    """A model's name stands for a folder where there is one, and else for a model on the hub."""
    if (name := getattr(settings, key)) and (local := folder / os.path.expanduser(name)).is_dir():
        return settings.model_copy(update={key: str(local.resolve())})
    return settings


def resolve_location(location: str, folder: Path) -> str:
    if source_type(location) != "folder":
        return location
    return os.path.realpath(folder / os.path.expanduser(location))
