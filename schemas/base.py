"""The base class of the models, and the hash that names things."""

import hashlib
import json
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

ValidText = Annotated[str, Field(min_length=0)]  # With any constraint, pydantic refuses invalid Unicode.


class Frozen(BaseModel):
    """An immutable model that refuses unknown keys. Its validator is built on first use, for a fast start."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def digest(*parts: object) -> str:
    """A stable 128-bit hash of JSON values and models, in hex."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
