"""The `ragline` command. Each command imports what it needs when it runs, so that the others start fast."""

import gc
import os
import signal
import sys

import typer

from ragline.cli import indexing, reading, serving, upkeep

app = typer.Typer(
    help="Keeps a Qdrant index, dense and BM25, true to a changing set of documents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    callback=indexing.before_any,
)
app.add_typer(indexing.commands)
app.add_typer(reading.commands)
app.add_typer(upkeep.commands)
app.add_typer(serving.commands)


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
