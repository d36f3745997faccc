"""Gives a Dask worker the fake model, which notes each call in the worker's own folder."""

import os
import signal
from pathlib import Path

from ragline.cli import main
from ragline.pipeline import parse
from tests.kit import FakeModel


def before_embedding(texts):
    with open("embedded", "a") as file:
        print(len(texts), file=file)
    if Path("doomed").exists():
        os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(worker):
    FakeModel().install().before_embedding = before_embedding
    parse.VERSION += int(os.environ.get("NEWER_PARSER", 0))


if __name__ == "__main__":  # The command, with the same model.
    dask_setup(None)
    main()
