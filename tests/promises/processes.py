"""Commands as real processes, forked from a parent that has done the imports."""

import multiprocessing
import time
from contextlib import suppress

from typer.testing import CliRunner

from ragline.cli import app
from ragline.pipeline import parse
from ragline.pipeline.executor import Executor
from ragline.pipeline.parse import sandbox
from ragline.schemas.errors import DocumentError, Skipped
from tests.kit import FakeModel

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.promises.warm"])


class Command:
    """Tells of each stage as it starts."""

    def __init__(self, home, *arguments, delay=0):
        self._pipe, theirs = _forks.Pipe(duplex=False)
        arguments = [*map(str, arguments), "--config", str(home.config)]
        self.process = _forks.Process(target=_main, args=(theirs, arguments, delay), daemon=True)
        self.process.start()
        theirs.close()
        self.stage = self.status = self.output = self.seconds = None
        self.wait_for("open")

    def wait_for(self, stage=None):
        """Or for the end."""
        with suppress(EOFError):
            while stage is None or self.stage != stage:
                assert self._pipe.poll(120), f"stuck in {self.stage}"
                if isinstance(news := self._pipe.recv(), str):
                    self.stage = news
                else:
                    self.status, self.output, self.seconds = news

    def finish(self):
        self.wait_for()
        self.process.join()
        assert self.status == 0, self.output or f"died with {self.process.exitcode} in {self.stage}"
        return self

    def kill(self):
        """True if it was still at work."""
        self.process.kill()
        self.process.join()
        self.wait_for()
        assert self.status in (0, 1) or (self.status, self.process.exitcode) == (None, -9), self.output
        return self.status is None


def _main(pipe, arguments, delay):
    def run(self, stage, files, work, /, *args, **kwargs):
        pipe.send(stage)
        return work(*args, **kwargs)

    def parse_here(settings, data, suffix, parser):  # A worker would spend the run on its imports.
        try:
            return parse.parse_document(data, suffix, settings, parser)
        except (DocumentError, Skipped) as error:
            return error

    FakeModel().install().before_embedding = lambda texts: time.sleep(delay)
    Executor.run = run
    sandbox.parse_isolated = lambda files, settings: [parse_here(settings, *file) for file in files]
    pipe.send("open")
    start = time.monotonic()
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    pipe.send((result.exit_code, result.output, time.monotonic() - start))
