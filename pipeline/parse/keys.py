"""Tells a private key by its content, whatever the file is called."""

import json
import re

_PRIVATE_KEY = re.compile(r"\s*-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|\s*PuTTY-User-Key-File-")
# What key files hold before the key: curve parameters, certificates and OpenSSL's attributes.
_KEY_PREAMBLE = re.compile(
    r"(?:\s*(?:-----BEGIN (?:EC PARAMETERS|CERTIFICATE)-----[^-]*-----END [A-Z ]+-----"
    r"|(?:Bag Attributes|Key Attributes|subject=|issuer=).*(?:\n[ \t]+.*)*))*"
)


def is_key(text: str) -> bool:
    preamble = _KEY_PREAMBLE.match(text)
    return bool(_PRIVATE_KEY.match(text, preamble.end() if preamble else 0)) or _is_json_key(text)


def _is_json_key(text: str) -> bool:
    """A cloud service account, or JSON Web Keys with their private part."""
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
