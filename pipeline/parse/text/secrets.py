"""Redacts passwords, tokens and keys in source code and in files that hold settings."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

_LEFT_OUT = "[left out]"

# Vietnamese for password, secret code, and secret, API, access or private key, with or without accents.
_VIETNAMESE = (
    r"(?i:m[aậ]t[ _.-]?kh[aẩ]u|(?:m[aã]|kh[oó][aá])[ _.-]?b[ií][ _.-]?m[aậ]t"
    r"|kh[oó][aá][ _.-]?(?:api|truy[ _.-]?c[aậ]p|ri[eê]ng))"
)
# The next three patterns match a key's words, in lower case, without accents and joined by spaces.
_SECRET_KEY = re.compile(
    r"(?:pass ?words?|passwd|pass ?phrase|secret|(?:api|access) ?keys?|secret key base|client key data"
    r"|\b(?:secret|private|signing|encryption|master|account|auth|license|subscription|shared|token) ?key"
    r"|\b(?:db|database|smtp|mail|ftp|admin|root|user|auth|redis|mysql|pg|ldap|require) ?(?:pass|pwd|pw)"
    r"|\b(?:api|access|auth|bearer|refresh|bot|session|secret|private) ?tokens?)"
    r"(?: (?:hash|value|\d+|prod|production|dev|staging))?$"
    rf"|{_VIETNAMESE}"  # Vietnamese puts the noun first, so any words may follow, as in mat_khau_quan_tri.
)
# These keys have other uses too, so their value must also look like a credential.
_MAYBE_SECRET_KEY = re.compile(
    r"\b(?:token|pass|pwd|credentials?|authorization|bi ?mat|mat ?ma|ma truy cap)$"
)
_ORDINARY_KEY = re.compile(
    r"\b(?:min|max|num|per|has|is|use|existing)\b.*(?:password|secret|token|key)s?$"
    r"|\b(?:page|next|continuation|[be]os|pad|unk|sep|cls|mask|start|end|stop|image|input|output) token$"
    r"|\b(?:proxy|fastcgi) pass$"
    # Vietnamese for a password's length, minimum, maximum, expiry or policy, and for "keyword".
    r"|\b(?:dai mat khau|toi thieu|toi da|het han|han mat khau|sach mat khau|tu khoa)\b"
)
_CREDENTIAL = re.compile(
    r"(?:(?i:bearer|basic|token) )?(?![/~.<]|[\d.]{1,7}$)(?:\S{12,}|(?=\S*\d)\S{6,})|[|>][+-]?"
)
# An empty value, a flag, a type's name, or a reference to a secret that is kept elsewhere.
_NO_SECRET = re.compile(
    r"(?i:|~|null|none|nil|true|false|yes|no|on|off|str|string|required|optional)|\*+|\[\]|\{\}|\[left out\]"
    r"|\$\{(?!.*:-[^}]).*\}|\$\(.*\)|\$[A-Z_]+|\$\d|\$[a-z_]*(?:pass|password|secret|token|key)|%\w+%"
    r"|\{\{.*\}\}|\{\w+\}|<[\w -]+>|!(?:Ref|Sub|GetAtt|secret) .*"
)
# A form field's label, or a sentence about the field, as in a file of translations.
_LABEL = re.compile(
    r"(?=.*\b(?i:password|secret|token|key|mật khẩu|bí mật|khóa|khoá)\b)[A-ZĐ](?:[^\W\d_]|[ ',])*[.?:]?"
    r"|[A-Z]\S*(?: \S+){2,}[.?!]"
)
_OPENAPI = r"""^[ {]{0,4}["']?(?:openapi|swagger)["']?\s*:\s*["']?\d"""
_SCHEMA = re.compile(rf"{_OPENAPI}|\$schema\W+https?://json-schema\.org/", re.M)
_KUBERNETES_SECRET = re.compile(r"""\bkind["']?: *["']?Secret\b""")

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\n]|'')*+'"""
# A key is one word, unless it is the Vietnamese name of a secret.
_KEY = rf"""(?P<key>{_VIETNAMESE}[\w.-]{{0,100}}+(?: [\w.-]{{1,100}}+){{0,5}}|[\w.-]{{1,100}}+)["']?\]?"""
_LIKELY_WORD = rf"(?i:pass|pw|secret|token|key|credential|authorization)|{_VIETNAMESE}"
_LIKELY_KEY = rf"(?<![\w.-])(?=[\w.-]{{0,100}}?(?:{_LIKELY_WORD})){_KEY}"
_EXPORT = r"(?:(?:export|set|ENV|ARG) +)?"
_LINE = re.compile(rf"""(?P<indent>[ \t#;-]*+){_EXPORT}["']?{_KEY}[ \t]*[:=][ \t]*(?P<value>.*)""")
_ASSIGNS = r"""(?::=|=>|[:=]|(?<=[A-Z]["']),(?=[^,\n]*\);))"""
# password = "x", "password": "x", 'password' => 'x', and PHP's define('PASSWORD', 'x').
_LITERAL = re.compile(rf"{_LIKELY_KEY}(?:: \w+)?[ \t]*{_ASSIGNS}[ \t]*(?P<value>{_QUOTED})")
_FLOW_VALUE = r"""[^\s"'{\[,}][^,}\n]{0,999}+"""
# YAML's {user: me, password: x}.
_FLOW_PAIR = re.compile(rf"""[{{,] *["']?{_LIKELY_KEY}: +(?P<value>{_FLOW_VALUE})(?=[,}}])""")
_ASSIGNMENT = re.compile(rf"""{_LIKELY_KEY}=(?!\$[({{])(?P<value>[^\s"'`=;&][^\s"'`;&]*)""")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*+:(?P<value>[^\s/\"']+)@")
# A [section], a line with an equals sign, a key or an item with at most one word, or a line of a Dockerfile.
_SETTINGS_LINE = re.compile(
    r"\[.*\]$|(?:\w+ ){0,3}[\w.-]+ *=|(?:- +)?(?:\w+ ){0,3}[\w.-]+: *\S*$|-+ *\S*$"
    r"|(?:FROM|RUN|COPY|CMD|WORKDIR|EXPOSE) "
)


@lru_cache(4096)
def _is_plainly_secret(key: str) -> bool | None:
    """Returns True for a secret's key, False if the value must decide, and None for an ordinary key."""
    key = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", key)).replace("đ", "d").replace("Đ", "D")
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", key)).lower()
    if _ORDINARY_KEY.search(" ".join(words.split()[-3:])):
        return None
    if _SECRET_KEY.search(words):
        return True
    return False if _MAYBE_SECRET_KEY.search(words) else None


def holds_settings(text: str) -> bool:
    """Whether plain text is mostly `key = value` lines, as an INI file or a Dockerfile is."""
    lines = [line for line in map(str.strip, text[:20_000].split("\n")) if line and line[0] not in "#;"]
    return sum(bool(_SETTINGS_LINE.match(line)) for line in lines) > 0.7 * len(lines)


class Redactor:
    """Replaces the secret values of one file, and remembers their keys for the warning."""

    def __init__(self, text: str) -> None:
        self._is_schema = bool(_SCHEMA.search(text[:4096]))  # Its passwords are examples.
        self._is_kubernetes_secret = "Secret" in text and bool(_KUBERNETES_SECRET.search(text))
        self._keys: dict[str, None] = {}

    @property
    def warnings(self) -> list[str]:
        return [f"secret values were left out: {', '.join([*self._keys][:5])}"] if self._keys else []

    def fields(self, fields: Iterable[tuple[str, str] | None]) -> Iterator[tuple[str, str] | None]:
        """Redacts the paths and values of JSON or XML. None, which ends a record, is passed through."""
        names: dict[str, str] = {}  # By path, for the form <add key="password" value="..."/>.
        for field in fields:
            if not field or self._is_schema:
                yield field
                continue
            path, value = field
            parent, _, key = path.rpartition(".")
            if key.lower() in ("name", "key"):
                names[parent] = value[:100]
            if key.lower() == "value":
                key = names.pop(parent, parent.rpartition(".")[2])
            elif path in names:
                key = names.pop(path)
            elif key.lower() == "key":  # As in api.key.
                key = f"{parent.rpartition('.')[2]}.{key}"
            secret = self._detect(key, value, parent.rpartition(".")[2])
            if value.startswith("{"):  # JSON in a string, or a line that could not be parsed.
                value = self.code(value)
            yield path, _LEFT_OUT if secret else self._redact_embedded(value)

    def settings(self, text: str) -> str:
        """Redacts YAML, INI and the like line by line, so that comments and templates are covered too."""
        if self._is_schema:
            return text
        kept: list[str] = []
        above: list[tuple[int, str]] = []  # The indent and key of each line that this one is nested in.
        name, secret_indent = "", None
        for line in text.split("\n"):
            indent = len(line) - len(line.lstrip())
            if secret_indent is not None and (indent > secret_indent or not line.strip()):
                continue  # The rest of a secret that spans several lines.
            secret_indent = None
            if (pair := _LINE.match(line)) and not pair["value"].startswith("//"):
                indent, key, value = len(pair["indent"]), pair["key"], _scalar(pair["value"])
                while above and above[-1][0] >= indent:
                    above.pop()
                parent = above[-1][1] if above else ""
                above.append((indent, "" if value else key))
                if key == "value":
                    key = name or parent
                name = value if key in ("name", "key") else ""
                if self._detect(f"{parent}.key" if key == "key" else key, value, parent):
                    line = line[: pair.start("value")] + _LEFT_OUT
                    secret_indent = indent if line[pair.end("key") :].lstrip("\"' ")[0] == ":" else None
            elif above and (item := line.lstrip("- \t"))[:1] not in "#[]{}":
                belongs = len(line) - len(item) > above[-1][0]  # A list item or a scalar under the key above.
                if belongs and self._detect(above[-1][1], _scalar(item)):
                    line = line.removesuffix(item) + _LEFT_OUT
            kept.append(line)
        return self._redact_embedded(self._redact_matches(_FLOW_PAIR, self.code("\n".join(kept))))

    def code(self, text: str, shell: bool = False) -> str:
        """Redacts only string literals, because `password = read()` holds no secret."""
        if self._is_schema:
            return text
        text = self._redact_matches(_LITERAL, text)
        return self._redact_embedded(text) if shell else self._redact_matches(_URL_PASSWORD, text)

    def _redact_embedded(self, text: str) -> str:
        """Redacts a URL's password, and `Password=...` in a connection string or a command."""
        text = self._redact_matches(_URL_PASSWORD, text) if "://" in text else text
        return self._redact_matches(_ASSIGNMENT, text) if "=" in text else text

    def _redact_matches(self, pattern: re.Pattern[str], text: str) -> str:
        def redact(match: re.Match[str]) -> str:
            value = match["value"]
            key = match.groupdict().get("key", "a URL's password")
            if text.startswith(_LEFT_OUT, match.start("value")) or not self._detect(key, _scalar(value)):
                return match[0]
            quote = value[0] if value[0] in "\"'" else ""
            before, after = text[match.start() : match.start("value")], text[match.end("value") : match.end()]
            return f"{before}{quote}{_LEFT_OUT}{quote}{after}"

        return pattern.sub(redact, text)

    def _detect(self, key: str, value: str, parent: str = "") -> bool:
        """Whether the value is a secret. If so, its key is noted for the warning."""
        is_data = self._is_kubernetes_secret and parent in ("data", "stringData")
        plainly, value = _is_plainly_secret("secret" if is_data else key), value.strip()
        if plainly is None or _NO_SECRET.fullmatch(value) or _LABEL.fullmatch(value):
            return False
        if found := plainly or bool(_CREDENTIAL.fullmatch(value)):
            self._keys[key] = None
        return found


def _scalar(source: str) -> str:
    """Returns a value without its quotes or its comment, or "" if it only opens a mapping or a list."""
    source = source.strip()
    if source[:3] not in ('"""', "'''") and (quoted := re.match(_QUOTED, source)):
        return quoted[0][1:-1]
    source = re.sub(r"(?:^|\s)(?:#|//)(?:\s.*|$)", "", source).strip().removesuffix(",")
    return "" if re.fullmatch(r"&[\w-]+|\[|\[?\{(?!\{).*", source) else source
