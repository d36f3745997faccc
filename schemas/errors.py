"""Errors that a person can act on. Any other exception is a bug."""


class RaglineError(Exception):
    """The command cannot run. The message says what failed, what state remains and what to do next."""


class TransientError(RaglineError):
    """A store or service is out of reach for now. The same step may work if it is tried again."""


class QueueFull(RaglineError):
    """Nothing was accepted. The sender should try again later."""


class CollectionLost(RaglineError):
    """A collection is gone or damaged. The ledger can restore it."""


class DocumentError(Exception):
    """One document failed. A passing failure is tried again by the next sync; others wait for a change."""

    def __init__(self, stage: str, reason: str, retryable: bool = False) -> None:
        super().__init__(stage, reason, retryable)
        self.stage = stage
        self.reason = reason.replace("\0", " ").encode(errors="replace").decode()  # It may quote the file.
        self.retryable = retryable

    def __str__(self) -> str:
        return self.reason


class Skipped(Exception):
    """The file is not one to index. The message is a short reason that many files can share."""
