"""Reads ragline.toml and the environment."""

import json
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import SkipJsonSchema

from ragline.pipeline.plugins import entry_point
from ragline.schemas.config import Config, Project, SourceSettings
from ragline.schemas.errors import RaglineError
from ragline.schemas.urls import is_free_scheme, source_type

FILE_NAME = "ragline.toml"
_PREFIX = "RAGLINE_"
_PATH_VARIABLES = ("CONFIG", "STATE", "CACHE")
# Schemes that are always fsspec's, unless `[connectors]` names them. They spare a scan of the entry points.
_STORAGE = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "adl", "file", "ftp", "sftp", "hdfs")
# The tests' variables, and those that Kubernetes sets for a service such as `ragline` or `ragline-qdrant`.
_NOT_A_SETTING = re.compile(r"RAGLINE_TEST_|\w*_(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=(tcp|udp|sctp)://)")


def load_project(file: Path | None = None) -> Project:
    """Reads `file`, else RAGLINE_CONFIG, else ./ragline.toml if there is one. Variables override it."""
    named = file or os.environ.get("RAGLINE_CONFIG")
    file = Path(named or FILE_NAME).expanduser().absolute()
    found = bool(named) or os.path.lexists(file)
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig")) if found else {}
    except (OSError, ValueError) as error:
        raise RaglineError(f"Cannot read {file}: {getattr(error, 'strerror', error)}") from error
    _refuse_near_misses()
    _apply_environment(values)
    _refuse_derived_fields(values, file)
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        where = f"{file} or the {_PREFIX}* variables" if found else f"the {_PREFIX}* variables"
        raise RaglineError(f"Bad settings in {where}: {explain(error, Config)}") from error
    state = Path(os.environ.get("RAGLINE_STATE") or file.parent / ".ragline").expanduser().resolve()
    return Project(config=_resolved(config, file.parent), file=file if found else None, state=state)


def _refuse_derived_fields(values: dict[str, Any], file: Path) -> None:
    """Refuses the fields that Ragline fills in itself, which the models would accept."""
    sources = values["sources"] if isinstance(values.get("sources"), dict) else {}
    for name, source in sources.items():
        for key, section in [("steps", "enrich"), ("steps_version", "enrich"), ("connector", "connectors")]:
            if isinstance(source, dict) and key in source:
                raise RaglineError(f"Bad settings in {file}: sources.{name}.{key}: use [{section}] instead")
    if "folder" in values:
        raise RaglineError(f"Bad settings in {file}: folder: unknown key")


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Describes a validation error. It names each wrong key but never its value, which may be a secret."""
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
    return f" (did you mean {nearest}?)" if (nearest := _nearest(word, choices, cutoff=0.4)) else ""


def _nearest(word: str, choices: Iterable[str], cutoff: float) -> str:
    from difflib import get_close_matches

    return "".join(get_close_matches(word, list(choices), n=1, cutoff=cutoff))


def _keys_at(model: Any, location: tuple[int | str, ...] = ()) -> list[str]:
    """Returns the keys that users can set in a nested table, or none if its model cannot be told."""
    for part in location:
        if get_origin(model):  # A dict or a tuple of models.
            model = get_args(model)[1 if get_origin(model) is dict else 0]
        elif field := getattr(model, "model_fields", {}).get(part):
            model = field.annotation
    fields = getattr(model, "model_fields", {})
    return [key for key, field in fields.items() if SkipJsonSchema not in map(type, field.metadata)]


def _refuse_near_misses() -> None:
    """Refuses a misspelt variable, which would be ignored although it may be what restricts a source."""
    for variable, text in sorted(os.environ.items()):
        if not variable.upper().startswith(_PREFIX) or _NOT_A_SETTING.match(f"{variable}={text}"):
            continue
        name = variable[len(_PREFIX) :].upper()
        section, *keys = name.lower().split("__")
        needed = 2 if section == "sources" and not text.startswith("{") else 1
        if variable.startswith(_PREFIX) and section in _keys_at(Config) and len(keys) >= needed:
            continue  # It is well formed. Validation reports a wrong key later.
        if (meant := _meant_name(name)) and os.environ.get(_PREFIX + meant) != text:
            raise RaglineError(f"{variable} is not a setting. Rename it to {_PREFIX}{meant}, or unset it.")


def _meant_name(name: str) -> str | None:
    """Returns the variable that `name` is a near miss of. Neither has the prefix."""
    name = name.strip("_")
    source_keys = [key.upper() for key in _keys_at(SourceSettings)]
    tables = r"(?:OPTIONS|METADATA)_+.+"
    if found := re.fullmatch(rf"SOURCES?_+(.+?)_+({'|'.join(source_keys)}|{tables})", name):
        key = found[2] if found[2] in source_keys else re.sub("_+", "__", found[2], count=1)
        return f"SOURCES__{found[1]}__{key}"
    known = [*_PATH_VARIABLES]
    for section in set(_keys_at(Config)) - {"sources"}:
        known += [f"{section}__{key}".upper() for key in _keys_at(Config, (section,))]
    if found := re.fullmatch(r"SO[A-Z]+_+(.+?)_+[A-Z]+", name):  # A source's key, with a typing error.
        known += [f"SOURCES__{found[1]}__{key}" for key in source_keys]
    by_letters = {variable.replace("_", ""): variable for variable in known}
    letters = re.sub(r"(?<=^CONFIG)_(FILE|PATH)$|(?<=^STATE|^CACHE)_(DIR|PATH)$|_", "", name)
    return by_letters.get(_nearest(letters, by_letters, cutoff=0.9))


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


def _resolved(config: Config, folder: Path) -> Config:
    """Makes paths absolute, and gives each source its connector plugin, if it has one."""
    sources = {}
    for name, source in config.sources.items():
        url, connector = resolve_location(source.url, folder), connector_for(source.url, config)
        sources[name] = source.model_copy(update={"url": url, "connector": connector})
    # With a service, `model` is the service's name for it and only the tokenizer can be a folder.
    embedding = _with_local(config.embedding, "tokenizer" if config.embedding.url else "model", folder)
    search = _with_local(config.search, "rerank_model", folder)
    golden = config.rebuild.golden and str(folder / os.path.expanduser(config.rebuild.golden))
    rebuild = config.rebuild.model_copy(update={"golden": golden})
    sections = {"sources": sources, "embedding": embedding, "search": search, "rebuild": rebuild}
    return config.model_copy(update=sections | {"folder": folder})


def _with_local(settings: BaseModel, key: str, folder: Path) -> BaseModel:
    """Replaces a model's name by the folder of that name, if there is one. Otherwise it is a hub model."""
    if (name := getattr(settings, key)) and (local := folder / os.path.expanduser(name)).is_dir():
        return settings.model_copy(update={key: str(local.resolve())})
    return settings


def resolve_location(location: str, folder: Path) -> str:
    if source_type(location) != "folder":
        return location
    return os.path.realpath(folder / os.path.expanduser(location))


def connector_for(url: str, config: Config) -> str:
    """Returns the name of the plugin that reads this URL, or "" if Ragline reads it itself."""
    scheme, is_url, _ = url.partition("://")
    if is_url and scheme in config.connectors:
        return config.connectors[scheme]
    may_be_installed = is_url and is_free_scheme(scheme) and scheme not in _STORAGE
    return scheme if may_be_installed and entry_point(scheme, "connector") else ""
