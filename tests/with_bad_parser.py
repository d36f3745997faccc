"""The command line with a parser that does what a file's first word says. Workers import this module too."""

import ctypes
import os
from pathlib import Path

from ragline.pipeline import parse

real = parse.parse_document


def parse_document(data, *rest):
    if data == b"hang":
        Path("worker.pid").write_text(str(os.getpid()))
        ctypes.CDLL(None).sleep(600)
    if data == b"crash":
        ctypes.string_at(0)
    if data == b"greed":
        return bytearray(2**30)
    return real(data, *rest)


parse.parse_document = parse_document

if __name__ == "__main__":
    from ragline.cli import main
    from tests.kit import FakeModel

    FakeModel().install()
    main()
