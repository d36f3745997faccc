"""The models of ragline.toml. pipeline/config.py reads the file."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, SecretStr, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json, to_json

from ragline.schemas.access import DEFAULT_TENANT, OPEN, Acl, Metadata, Name
from ragline.schemas.base import Frozen
from ragline.schemas.settings import (
    ChunkingSettings,
    EmbeddingSettings,
    EnrichSettings,
    ParsingSettings,
    PluginName,
    SearchSettings,
)
from ragline.schemas.urls import is_free_scheme, public_url, source_type, split_login


def _glob(pattern: str) -> str:
    """Refuses a glob that cannot match, since an access rule that matches nothing leaves its files open."""
    from pathspec import PathSpec

    pattern = pattern.strip()
    try:
        if "\\" in pattern or pattern.startswith(("#", "../")) or not pattern or {"{", "}"} <= set(pattern):
            raise ValueError("write it relative to the source, with / and no braces")
        PathSpec.from_lines("gitignore", [pattern])
    except (ValueError, re.error) as error:
        raise ValueError(f"{pattern!r} is no usable glob: {error}") from error
    return pattern.removeprefix(".") if pattern.startswith("./") else pattern


def _not_negated(glob: str) -> str:
    if glob.startswith("!"):
        raise ValueError("a rule cannot start with `!`: close everything, then open with a later rule")
    return glob


def _subfolder(folder: str) -> str:
    if ".." in (parts := folder.split("/")):
        raise ValueError("it must lie inside the repository")
    return "/".join(part for part in parts if part not in ("", "."))


def _free_schemes(connectors: dict[str, str]) -> dict[str, str]:
    if taken := [scheme for scheme in connectors if not is_free_scheme(scheme)]:
        raise ValueError(f"{taken[0]} is built in, or is not a URL scheme in lower case")
    return connectors


Glob = Annotated[str, AfterValidator(_glob)]
RuleGlob = Annotated[Glob, AfterValidator(_not_negated)]
Subfolder = Annotated[str, AfterValidator(_subfolder)]
# TOML has dates and JSON has none.
TomlMetadata = Annotated[Metadata, BeforeValidator(lambda raw: from_json(to_json(raw, inf_nan_mode="null")))]


class Rule(Frozen):
    glob: RuleGlob = Field(description="The files that the rule is for, written as in .gitignore.")
    acl: Acl | None = Field(None, description="Who may read them. The last rule that sets it wins.")
    tenant: Name | None = Field(None, description="Their tenant. The last rule that sets it wins.")
    metadata: TomlMetadata = Field(default_factory=dict, description="Tags to filter on.")
    parser: PluginName | None = Field(
        None, description="`auto`, `unstructured` (needs that extra), or a plugin as `MODULE:FUNCTION`."
    )


# The keys that only one kind of source may set.
_ONLY_FOR = {
    "git": "branch folder",
    "web": "pages hosts",
    "sql": "query id_column text_column text_format title_column acl_column metadata_columns",
}


class SourceSettings(Frozen):
    url: str = Field(min_length=1, description="A folder, s3://, git+https://, https://, a SQL URL, or push:")
    include: tuple[Glob, ...] = Field((), description="If set, only files that match are indexed.")
    exclude: tuple[Glob, ...] = Field((), description="Files that are not indexed.")
    tenant: Name = Field(DEFAULT_TENANT, description="The tenant that the documents belong to.")
    acl: Acl = Field(OPEN, description="Who may read them. Default: everyone in the tenant.")
    metadata: TomlMetadata = Field(default_factory=dict, description="Tags for every document.")
    rules: tuple[Rule, ...] = ()
    branch: str | None = Field(None, pattern=r"^[^\s:*]+$", description="git: default: the repository's own.")
    folder: Subfolder = Field("", description="git: the subfolder to index. Paths and globs start there.")
    pages: tuple[str, ...] = Field((), description="Web: pages and sitemaps, relative to url. Default: url.")
    hosts: tuple[str, ...] = Field((), description="Web: each HOST or HOST:PORT to allow beside that of url.")
    query: str | None = Field(None, description="SQL: a SELECT that gives one row a document.")
    id_column: str = Field("id", description="SQL: the column that names the document.")
    text_column: str = Field("text", description="SQL: the column that holds its text.")
    text_format: Literal["md", "html", "txt"] = Field("md", description="SQL: what that text is written in.")
    title_column: str | None = Field(None, description="SQL: the column that holds its title.")
    acl_column: str | None = Field(None, description="SQL: the column that holds its own list of readers.")
    metadata_columns: tuple[str, ...] = Field((), description="SQL: the columns that become tags.")
    secret: SecretStr | None = Field(None, exclude=True, description="The secret that signs its webhooks.")
    options: dict[str, JsonValue] = Field(
        default_factory=dict,
        exclude=True,
        repr=False,
        description="Credentials and options for its connector.",
    )
    # Ragline fills these in from `[enrich]` and `[connectors]`, and records them with the source. They are
    # left out of the dump when empty, so that the digests of stored settings stay the same.
    steps: SkipJsonSchema[tuple[str, ...]] = Field((), exclude_if=lambda steps: not steps)
    steps_version: SkipJsonSchema[str] = Field("", exclude_if=lambda version: not version)
    connector: SkipJsonSchema[str] = Field("", exclude_if=lambda name: not name)

    @property
    def kind(self) -> str:
        """One of SourceType, or the URL's scheme if a plugin reads the source."""
        return self.url.partition("://")[0] if self.connector else source_type(self.url)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "SourceSettings":
        kind, fields = self.kind, type(self).model_fields
        for other, keys in _ONLY_FOR.items():
            for key in keys.split():
                if other != kind and getattr(self, key) != fields[key].default:
                    raise ValueError(f"{key} is for {other} sources, and this is not one")
        if kind == "sql" and "@" in self.url.partition("?")[2]:  # The end of the password is ambiguous.
            raise ValueError("in url, write a password's `?` as %3F, and an option's `@` as %40")
        if any(split_login(page)[1] for page in self.pages):
            raise ValueError("a login belongs in url, not in pages")
        if kind == "sql" and not self.query:
            raise ValueError("a SQL source needs a query")
        return self

    def without_steps_version(self) -> "SourceSettings":
        """What the config alone says. The steps' version comes from their code."""
        return self.model_copy(update={"steps_version": ""})

    def public(self) -> "SourceSettings":
        """Returns a copy with no secrets, which is what the ledger records."""
        return self.model_copy(update={"url": public_url(self.url), "secret": None, "options": {}})


class QdrantSettings(Frozen):
    alias: str = Field("ragline", pattern=r"^[A-Za-z0-9_-]{1,100}$", description="The name that apps search.")
    url: str | None = Field(None, pattern=r"^https?://", description="A Qdrant server. Default: embedded.")
    api_key: SecretStr | None = Field(None, description="Set it as RAGLINE_QDRANT__API_KEY.")
    timeout_seconds: int = Field(60, gt=0, description="The time limit of one request.")
    shards: int = Field(1, gt=0, description="The shards of each new collection.")
    replicas: int = Field(1, gt=0, description="The replicas of each shard of a new collection.")
    quantisation: Literal["none", "scalar"] = Field(
        "none", description="How a new collection compresses its dense vectors."
    )


class LedgerSettings(Frozen):
    url: SecretStr | None = Field(None, description="postgresql+psycopg://... Default: SQLite, in the state.")


class RebuildSettings(Frozen):
    golden: str | None = Field(None, description="A golden set that a new generation must do well on.")
    margin: float = Field(0.02, ge=0, le=1, description="How far any of its scores may fall.")


class RetentionSettings(Frozen):
    generation_days: float = Field(7, ge=0, description="How long a former generation can be rolled back to.")
    deleted_days: float = Field(30, ge=0, description="How long deleted documents and old versions are kept.")


class ServerSettings(Frozen):
    max_queue: int = Field(100_000, gt=0, description="Past this many waiting jobs, events get 429.")
    max_attempts: int = Field(
        8, gt=0, description="How often a job may crash its server before it becomes a dead letter."
    )
    max_body_mb: float | None = Field(
        None, gt=0, description="The largest request but a push. Default: 25 for a webhook, else 5."
    )
    max_push_mb: float = Field(64, gt=0, description="The largest pushed document.")
    rerank: bool = Field(False, description="Whether a search over HTTP may ask for `rerank`.")
    token_key: SecretStr | None = Field(
        None, min_length=32, description="Signs `ragline token`'s tokens. Default: a key in the state folder."
    )
    audience: str = Field("ragline", min_length=1, description="What every token's `aud` must hold.")
    jwks_url: str | None = Field(
        None,
        pattern=r"^(https://|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?/)",
        description="The URL of an identity provider's keys.",
    )
    issuer: str | None = Field(None, description="The `iss` of that provider's tokens.")
    scope_claim: str | None = Field(
        None,
        min_length=1,
        description="The provider's claim that grants search, write, metrics or admin. "
        "Default: its tokens can only search.",
    )
    scope_prefix: str = Field(
        "", description="What the provider puts before those scopes, such as `ragline:`."
    )
    principals_claim: str | tuple[str, ...] | dict[str, str] = Field(
        "principals",
        description="The provider's claim with the principals, a list of such claims, "
        "or a table that gives each claim a prefix.",
    )
    tenant_claim: str = Field("tenant", description="The provider's claim with the tenant.")
    default_tenant: Name | None = Field(
        None, description="The tenant of its tokens that name none. Default: refuse them."
    )

    @model_validator(mode="after")
    def _whole_provider(self) -> "ServerSettings":
        if bool(self.jwks_url) != bool(self.issuer):
            raise ValueError("jwks_url and issuer go together")
        return self


class ScheduleSettings(Frozen):
    sync: str = Field("*/15 * * * *", description="A cron expression, or `off`.")
    reconcile: str = Field("0 3 * * *", description="A cron expression, or `off`.")
    gc: str = Field("0 4 * * 0", description="A cron expression, or `off`.")
    timezone: str = Field("UTC", description="The zone of the expressions, such as Asia/Ho_Chi_Minh.")
    port: int = Field(0, ge=0, le=65535, description="The local Prefect server's port. Default: a free one.")


class DaskSettings(Frozen):
    address: str = Field(
        "",
        pattern=r"^((tcp|tls)://[^\s/@]+:\d{1,5})?$",
        description="A Dask scheduler, as tcp://HOST:PORT. Its workers parse, chunk and embed.",
    )


class Config(Frozen):
    sources: dict[Name, SourceSettings] = Field(default_factory=dict)
    connectors: Annotated[dict[str, PluginName], AfterValidator(_free_schemes)] = Field(
        default_factory=dict, description="For each URL scheme, the plugin that reads it, as `MODULE:CLASS`."
    )
    parsing: ParsingSettings = Field(default_factory=ParsingSettings)
    enrich: EnrichSettings = Field(default_factory=EnrichSettings)
    chunking: ChunkingSettings = Field(default_factory=ChunkingSettings)
    embedding: EmbeddingSettings = Field(default_factory=EmbeddingSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    qdrant: QdrantSettings = Field(default_factory=QdrantSettings)
    ledger: LedgerSettings = Field(default_factory=LedgerSettings)
    rebuild: RebuildSettings = Field(default_factory=RebuildSettings)
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    server: ServerSettings = Field(default_factory=ServerSettings)
    dask: DaskSettings = Field(default_factory=DaskSettings)
    # Not a setting: the folder of the config file, where plugins are looked for.
    folder: SkipJsonSchema[Path] = Field(default_factory=Path.cwd, exclude=True)


class Project(Frozen):
    """A config with its paths resolved, the file that it came from and its state folder."""

    config: Config
    file: Path | None
    state: Path
