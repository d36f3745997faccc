"""The `ragline` command. Each command imports what it needs when it runs, so that the others start fast."""

import gc
import os
import signal
import sys

from ragline.cli import commands as commands  # Importing it registers the commands.
from ragline.cli.common import app as app


def main() -> None:
    gc.set_threshold(50_000)  # Imports and batches make many objects, and few cycles.
    sys.setswitchinterval(0.001)  # A thread that returns from I/O or the model waits this long for the GIL.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Our own threads fill the cores.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except SystemExit as ending:
        if ending.code not in (2, 130):
            gc.freeze()  # Otherwise the garbage collection at exit walks every imported module.
            raise
        # The stores are closed by now. Threads that still work on a document have nothing to save.
        sys.stdout.flush()
        os._exit(int(ending.code))
