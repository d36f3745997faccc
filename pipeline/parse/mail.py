"""Parses e-mail (EML and MSG): the headers, the body, then each attachment under its own heading."""

import email
import email.policy
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from email.message import EmailMessage
from pathlib import PurePosixPath
from typing import NamedTuple, cast

from ragline.pipeline.clean import clean_blocks
from ragline.pipeline.parse.blocks import Parsed, one_line
from ragline.pipeline.parse.decode import decode
from ragline.pipeline.parse.formats import is_key
from ragline.pipeline.parse.html import parse_html
from ragline.pipeline.parse.ocr import tesseract
from ragline.pipeline.parse.text.front_matter import read_front_matter
from ragline.pipeline.parse.text.plain import read_text
from ragline.schemas.document import Block
from ragline.schemas.errors import DocumentError, Skipped
from ragline.schemas.settings import ParsingSettings

Reader = Callable[[bytes, str], Parsed]  # Parses an attachment, given its bytes and extension.


class _Attachment(NamedTuple):
    name: str
    data: bytes | None  # None for a link or an embedded Outlook item.
    inline: bool = False  # A picture in the body, most often a logo.


_Part = Block | _Attachment


def parse_eml(data: bytes, settings: ParsingSettings, read: Reader) -> Parsed:
    if not re.match(rb"\w[\w-]*[: ][^\0]", data):  # Saved by an editor, with a BOM or as UTF-16.
        data = read_text(data).lstrip().encode()
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    # The email package does not recognise an encoding's name that has a space after it.
    data = re.sub(rb"(?im)^(content-transfer-encoding:[ \t]*[\w-]+)[ \t]+", rb"\1", data)
    message = email.message_from_bytes(data, policy=email.policy.default)
    parts = list(_parts(message, settings))
    headers = {name: str(message.get(name, "")) for name in ("Subject", "From", "To", "Cc")}
    return _assemble(headers, getattr(message["Date"], "datetime", None), parts, settings, read)


def parse_msg(data: bytes, settings: ParsingSettings, read: Reader) -> Parsed:
    from oxmsg import Message

    message = Message.load(data)
    recipients = ", ".join(f"{person.name} <{person.email_address}>" for person in message.recipients)
    headers = {"Subject": message.subject, "From": message.sender or "", "To": recipients}
    html, plain = _html_blocks(message.html_body or "", settings), _plain_blocks(message.body or "")
    body = max(html, plain, key=_count_words)
    attachments = [
        _Attachment(part.file_name or "unnamed", part.file_bytes if part.attached_by_value else None)
        for part in message.attachments
    ]
    return _assemble(headers, message.sent_date, [*body, *attachments], settings, read)


def _parts(part: EmailMessage, settings: ParsingSettings) -> Iterator[_Part]:
    """Yields the body's blocks and the attachments of a MIME part."""
    media_type, name = part.get_content_type(), part.get_filename()
    if media_type == "message/rfc822":
        yield _Attachment(f"{(name or 'message').removesuffix('.eml')}.eml", part.get_content().as_bytes())
    elif part.is_multipart():
        children = [list(_parts(cast(EmailMessage, child), settings)) for child in part.iter_parts()]
        # Only the version with the most words is kept, since another may say just "view this in a browser".
        versions = children if media_type == "multipart/alternative" else []
        fullest = max(reversed(versions), key=_count_words, default=None)
        for child in children:
            kept = not versions or child is fullest
            yield from (piece for piece in child if kept or isinstance(piece, _Attachment))
    elif isinstance(data := part.get_payload(decode=True), bytes):
        is_text = media_type in ("text/plain", "text/html") or media_type.startswith("multipart/")
        if name or part.is_attachment() or not is_text:
            inline = media_type.startswith("image/") and not part.is_attachment()
            yield _Attachment(name or "unnamed", data, inline)
        elif data.strip():
            text = _decoded(data, part.get_content_charset("ascii"))
            yield from _html_blocks(text, settings) if media_type == "text/html" else _plain_blocks(text)


def _decoded(data: bytes, charset: str) -> str:
    with suppress(LookupError, UnicodeError):
        return data.decode(charset)
    return decode(data)


def _html_blocks(text: str, settings: ParsingSettings) -> list[Block]:
    with suppress(Skipped):
        return list(parse_html(text, settings).blocks)
    return []


def _plain_blocks(text: str) -> list[Block]:
    paragraphs = [] if is_key(text) else re.split(r"\n\s*\n", text.replace("\r\n", "\n"))
    return [Block(kind="paragraph", text=paragraph) for paragraph in paragraphs]


def _count_words(parts: Sequence[_Part]) -> int:
    texts = (re.sub(r"\S+://\S+", "", part.text) for part in parts if isinstance(part, Block))
    return sum(len(re.findall(r"\w+", text)) for text in texts)


def _assemble(
    headers: dict[str, str], sent: object, parts: list[_Part], settings: ParsingSettings, read: Reader
) -> Parsed:
    subject = one_line(headers.pop("Subject"))
    headers["Date"] = str(sent or "")
    people = "\n".join(f"- {name}: {one_line(value)}" for name, value in headers.items() if value)
    body = (part for part in parts if isinstance(part, Block))
    blocks = [Block(kind="heading", text=subject, level=1), Block(kind="list", text=people), *body]
    warnings: list[str] = []
    ocr: list[str] = []
    for attachment in (part for part in parts if isinstance(part, _Attachment)):
        name, suffix = one_line(attachment.name), PurePosixPath(attachment.name).suffix.lower()
        try:
            if attachment.data is None:
                raise Skipped("it is a link or an embedded Outlook item")
            if "acl" in read_front_matter(attachment.data, suffix):
                raise Skipped("it has an acl of its own")
            parsed = read(attachment.data, suffix)
        except (Skipped, DocumentError) as error:
            # With `ocr` set, the message is parsed again when the installed languages change.
            if isinstance(error, tesseract.OcrError):
                ocr.append(tesseract.languages(settings))
            if not attachment.inline:
                warnings.append(f"attachment {name} was left out: {error}")
            continue
        warnings += [f"attachment {name}: {warning}" for warning in parsed.warnings]
        ocr += [] if parsed.ocr is None else [parsed.ocr]
        # Cleaning needs the attachment's page numbers, which are then dropped: a message has no pages.
        if content := clean_blocks(parsed.blocks):
            blocks.append(Block(kind="heading", text=f"Attachment: {name}", level=2))
            for block in content:
                level = block.level and block.level + 2
                blocks.append(block.model_copy(update={"page": None, "level": level}))
    properties = {"author": headers["From"], "created": sent}
    return Parsed(blocks, {"title": subject}, properties, warnings, min(ocr, default=None))
