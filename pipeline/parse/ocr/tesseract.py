"""Finds which OCR languages this machine has. This module is cheap to import and to call."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from functools import lru_cache

from ragline.schemas.errors import DocumentError
from ragline.schemas.settings import ParsingSettings

_DEFAULT_LANGUAGES = ("eng", "vie")
_FRESH_SECONDS = 30  # A running server notices a newly installed language within this time.


class OcrError(DocumentError):
    """A file gave no text, and other OCR languages might change that."""


def languages(settings: ParsingSettings) -> str:
    """Returns the wanted languages that are installed, as "eng+vie", or "" if OCR cannot run."""
    wanted = _wanted(settings)
    if not wanted or not (program := shutil.which("tesseract")):
        return ""
    installed = _installed(program, os.environ.get("TESSDATA_PREFIX"), time.monotonic() // _FRESH_SECONDS)
    return "+".join(language for language in wanted if language in installed)


def _wanted(settings: ParsingSettings) -> Sequence[str]:
    return _DEFAULT_LANGUAGES if settings.ocr_languages is None else settings.ocr_languages


@lru_cache(1)
def _installed(program: str, *_cache_key: object) -> list[str]:
    return subprocess.run([program, "--list-langs"], capture_output=True, text=True).stdout.split()


def remedy(settings: ParsingSettings, needed: Sequence[str] = ()) -> str:
    """Returns advice on how to get OCR running, in the `needed` languages if any are given."""
    wanted = _wanted(settings)
    if not wanted:
        return "OCR is turned off by parsing.ocr_languages"
    packages = " ".join(f"tesseract-ocr-{code.lower().replace('_', '-')}" for code in needed or wanted)
    advice = f"Run `apt install tesseract-ocr {packages}` (macOS: `brew install tesseract tesseract-lang`)"
    unlisted = [code for code in needed if code not in wanted]
    return f"{advice} and add {', '.join(unlisted)} to parsing.ocr_languages" if unlisted else advice


def missing_warnings(settings: ParsingSettings, found: str) -> list[str]:
    """Returns a warning if OCR ran without a language that the config names."""
    absent = [code for code in settings.ocr_languages or () if code not in found.split("+")]
    return [f"tesseract lacks {', '.join(absent)}. {remedy(settings, absent)}"] if found and absent else []
