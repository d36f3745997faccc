"""Decides a file's format: from its first bytes where they tell, and otherwise from its extension."""

import json
import re
from typing import Literal

from ragline.pipeline.parse.decode import decode
from ragline.schemas.errors import DocumentError

_PRIVATE_KEY = re.compile(r"\s*-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|\s*PuTTY-User-Key-File-")
# What key files hold before the key: curve parameters, certificates and OpenSSL's attributes.
_KEY_PREAMBLE = re.compile(
    r"(?:\s*(?:-----BEGIN (?:EC PARAMETERS|CERTIFICATE)-----[^-]*-----END [A-Z ]+-----"
    r"|(?:Bag Attributes|Key Attributes|subject=|issuer=).*(?:\n[ \t]+.*)*))*"
)


def is_key(text: str) -> bool:
    """Whether the text is a private key, which is never indexed."""
    preamble = _KEY_PREAMBLE.match(text)
    return bool(_PRIVATE_KEY.match(text, preamble.end() if preamble else 0)) or _is_json_key(text)


def _is_json_key(text: str) -> bool:
    """Whether the text is a cloud service account, or JSON Web Keys with their private part."""
    if len(text) > 100_000 or not text.lstrip().startswith("{"):
        return False
    try:
        fields = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return bool(re.search(r'"private_key"\s*:\s*"-----BEGIN', text))
    keys = fields["keys"] if isinstance(fields.get("keys"), list) else [fields]
    return (
        (fields.get("type") == "service_account" and "private_key" in fields)
        or any(isinstance(value, str) and _PRIVATE_KEY.match(value) for value in fields.values())
        or any(isinstance(key, dict) and "kty" in key and {"d", "k"} & key.keys() for key in keys)
    )


Format = Literal[
    "Markdown", "text", "reStructuredText", "HTML", "code", "JSON", "notebook", "XML", "YAML", "CSV", "EML",
    "PDF", "image", "RTF", "DOC", "DOCX", "ODT", "EPUB", "PPT", "PPTX", "ODP", "XLS", "XLSX", "ODS", "MSG",
    "package",  # A ZIP or OLE container. Its contents, not its first bytes, say which of the above it is.
]  # fmt: skip

HEAD_BYTES = 4096
ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
WITH_FRONT_MATTER = ("Markdown", "text", "reStructuredText", "HTML")
FRONT_MATTER_FENCE = re.compile(r"\s*(---|\+\+\+)[ \t]*\n")

_EXTENSIONS: dict[Format, str] = {
    "Markdown": ".md .markdown .mdx",
    "text": ".txt .text",
    "reStructuredText": ".rst .rest",
    "HTML": ".html .htm .xhtml",
    "JSON": ".json .jsonl .ndjson",
    "notebook": ".ipynb",
    "XML": ".xml",
    "YAML": ".yaml .yml",
    "CSV": ".csv .tsv",
    "EML": ".eml .mht .mhtml",
    "MSG": ".msg",
    "PDF": ".pdf",
    "image": ".png .jpg .jpeg .tif .tiff .gif .bmp .webp",
    "RTF": ".rtf",
    "DOC": ".doc .dot",
    "DOCX": ".docx .docm .dotx",
    "ODT": ".odt .ott",
    "EPUB": ".epub",
    "PPT": ".ppt .pps",
    "PPTX": ".pptx .pptm .ppsx .potx",
    "ODP": ".odp .otp",
    "XLS": ".xls",
    "XLSX": ".xlsx .xlsm .xltx .xlsb",
    "ODS": ".ods .ots",
}
# The extensions of source code, by language. The names are LangChain's, where it has one.
_CODE = {
    "bash": "sh bash zsh",
    "c": "c h",
    "cpp": "cc cpp cxx hh hpp hxx cu",
    "csharp": "cs",
    "css": "css scss less",
    "elixir": "ex exs",
    "groovy": "groovy gradle",
    "haskell": "hs",
    "js": "js jsx mjs cjs vue svelte",
    "julia": "jl",
    "kotlin": "kt kts",
    "perl": "pl pm",
    "powershell": "ps1 psm1",
    "python": "py pyi pyw",
    "ruby": "rb rake",
    "rust": "rs",
    "ts": "ts tsx mts cts",
}
_SAME_AS_EXTENSION = ("dart", "go", "java", "lua", "php", "proto", "r", "scala", "sol", "sql", "swift")
_CODE |= {name: name for name in _SAME_AS_EXTENSION}
LANGUAGES: dict[str, str] = {f".{end}": name for name, ends in _CODE.items() for end in ends.split()}
SUFFIXES: dict[str, Format] = dict.fromkeys(LANGUAGES, "code")
SUFFIXES.update({suffix: kind for kind, suffixes in _EXTENSIONS.items() for suffix in suffixes.split()})

# A template may open with <html>, and YAML with ---, and still be what its extension says.
_OWN_SYNTAX = ("HTML", "code", "YAML")
# Programs export plain text under these extensions, and Office opens it.
_AS_TEXT: dict[Format | None, Format] = {None: "text", "DOC": "text", "RTF": "text", "XLS": "CSV"}

_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0{4}", re.S)
_PADDING = re.compile(rb"(?:\xef\xbb\xbf|\s)++(?=%PDF-\d|" + ZIP + b"|" + OLE + b")")
_DOCUMENT_PART = re.compile(rb"\[Content_Types\]\.xml|_rels/|docProps/|word/|ppt/|xl/|mimetypeapplication/")
_HTML = re.compile(r"(?is)\s*(?>(?:<\?xml.*?>|<!--.*?-->)\s*)*<(!doctype\s+html|html|head|body)[\s>]")
_HTML_FRAGMENT = re.compile(r"(?i)\s*<(table|div|meta|style|p|h1)[\s>]")
_MAIL = re.compile(r"(?i)(?:[\w-]+:.*\n(?:[ \t].*\n)*)*?(mime-version|message-id|received):")


def unpadded(data: bytes) -> bytes:
    """Strips the byte order mark or blank lines that a download script printed before a binary file."""
    return data[padding.end() :] if (padding := _PADDING.match(data)) else data


def format_of(suffix: str, head: bytes) -> Format | None:
    """Returns the format of a file that starts with `head`, or None if it is not supported.

    Text with an unknown extension gets None, because notes.md.bak may lack the access rules of notes.md.
    """
    named, head = SUFFIXES.get(suffix.lower()), unpadded(head[:HEAD_BYTES])
    known = named or not suffix
    if re.match(rb"%PDF-\d", head):
        return "PDF"
    if head.startswith(OLE) or (head.startswith(ZIP) and (named or _DOCUMENT_PART.search(head))):
        return "package"
    if not known:
        return None
    if _IMAGE.match(head):
        return "image"
    if head.startswith(rb"{\rtf") or (named in ("RTF", "DOC") and re.match(rb"\W*\\(rtf|pard)", head)):
        return "RTF"
    if named in _OWN_SYNTAX or (named in WITH_FRONT_MATTER and b"<" not in head):
        return named
    try:
        return _text_format(named, decode(head))
    except DocumentError:  # The bytes are not text.
        return named


def _text_format(named: Format | None, start: str) -> Format | None:
    if _HTML.match(start):
        return "HTML"
    if FRONT_MATTER_FENCE.match(start):  # It may hold an acl, which only some formats read.
        return named if named in WITH_FRONT_MATTER else "text"
    if named not in _AS_TEXT and named != "MSG":
        return named
    if _HTML_FRAGMENT.match(start):
        return "HTML"
    if start.lstrip().startswith("<?xml"):
        return "XML"
    if _MAIL.match(start):
        return "EML"
    return named if named == "XLS" and not re.search("[\t,;]", start) else _AS_TEXT.get(named, named)
