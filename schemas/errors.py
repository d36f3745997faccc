"""Errors that a person can act on. Any other exception is a bug."""


def storable(message: str) -> str:
    """Replaces what a database would refuse in a message, which may quote any bytes of a document."""
    return message.replace("\0", " ").encode(errors="replace").decode()


class RaglineError(Exception):
    """The command cannot run. The message says what failed, what state remains and what to do next."""


class BadArgument(RaglineError, ValueError):
    """An argument has the wrong type or is out of range. Nothing was done."""


class TransientError(RaglineError):
    """A store or service is out of reach for now. The same step may work if it is tried again."""


class QueueFull(RaglineError):
    """Nothing was accepted. The sender should try again later."""


class CollectionLost(RaglineError):
    """A collection is gone or damaged. The ledger can restore it."""


class DocumentError(Exception):
    """One document failed. The next sync tries it again if it is `retryable`, or else once it changes."""

    def __init__(self, stage: str, reason: str, retryable: bool = False, quote: str = "") -> None:
        """`quote` adds to the reason a message that may quote the document."""
        super().__init__(stage, reason, retryable, quote)
        self.stage, self.retryable = stage, retryable
        self.reason = storable(f"{reason} ({quote})" if quote else reason)

    def without_quote(self) -> "DocumentError":
        """For a source with enrichment steps, since the quote may hold what they would remove."""
        hint = " (`ragline inspect FILE` shows the details)" * bool(self.args[3])
        return DocumentError(self.stage, self.args[1] + hint, self.retryable)

    def __str__(self) -> str:
        return self.reason


class Skipped(Exception):
    """The file is not to be indexed. The message is a short reason, by which reports group the files."""


class UnsupportedType(Skipped):
    """No parser reads this type of file. A document that was indexed before fails, and keeps its text."""

    def __init__(self, reason: str = "unsupported type") -> None:
        super().__init__(reason)
