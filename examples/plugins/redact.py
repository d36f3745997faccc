"""A step that removes e-mail addresses and phone numbers. Copy it beside ragline.toml, and add there:

[enrich]
steps = ["redact:redact"]
"""

import re

import ragline

# A block's text is Markdown, where `_` may be escaped and a link may spell `@` as %40.
EMAIL = re.compile(r"[\w.+'\\%-]{1,80}(?:@|%40)[\w-]+(?:\.[\w-]+)+")
PHONE = re.compile(
    r"""
    (?<![^\W_])                                           # Not the end of a word or of a longer number.
    (?: \(?\+\d(?:[\s.()-]{0,3}\d){7,14}                  # +84 912 345 678, (+84) 28 3822 1234
      | \(?(?:00)?84[\s)-]{0,2}[235789](?:[\s-]?\d){8,9}  # 84912345678, (84) 28 3822 1234
      | (?<!\d\.)\(?0[1-9]\d(?:[\s.)-]{0,3}\d){7,8}       # 0912 345 678, 091.234.5678, (028) 3822 1234
      | (?:\(\d{3}\)\s?|\d{3}[.-])\d{3}[.-]\d{4}          # (415) 555-0132, 415-555-0132
    )(?!\d)
    """,
    re.VERBOSE,
)


def redact(document: ragline.Document) -> ragline.Document:
    return document.map_text(redact_text)


def redact_text(text: str) -> str:
    return PHONE.sub("[phone]", EMAIL.sub("[email]", text))
