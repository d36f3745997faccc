"""Makes one step of the store, the embedder or the ledger fail."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from ragline.pipeline.ledger import runs
from ragline.pipeline.ledger.engine.database import Ledger
from ragline.schemas.errors import TransientError

MESSAGE = "an injected failure"


@dataclass
class Fault:
    part: str
    countdown: int  # Each step can fail before it takes effect, and after.

    @property
    def fired(self):
        return self.countdown < 0

    def tick(self):
        self.countdown -= 1
        if self.countdown == -1:
            raise TransientError(MESSAGE)

    @contextmanager
    def armed(self, home):
        model, stores, embedding = home.model, home.store_class, home.model.before_embedding
        begin, upsert, add_run = Ledger.begin, stores.upsert, runs.save

        def add_run_spared(*arguments):  # The work is over, and a command does not fail for its log entry.
            if not self.fired and runs.UNFINISHED not in arguments:
                self.countdown = 10**6
            arguments[0].info["log entry"] = True
            return add_run(*arguments)

        @contextmanager
        def failing_begin(ledger, *arguments):
            with begin(ledger, *arguments) as db:
                yield db
                if not (spared := db.info.pop("log entry", False)):
                    self.tick()
            if not spared:
                self.tick()

        def in_halves(store, points):
            upsert(store, points[::2])
            self.tick()
            upsert(store, points[1::2])

        def failing(step):
            def wrapped(*arguments):
                self.tick()
                result = step(*arguments)
                self.tick()
                return result

            return wrapped

        with pytest.MonkeyPatch.context() as patch:
            if self.part == "ledger":
                patch.setattr(Ledger, "begin", failing_begin)
                patch.setattr(runs, "save", add_run_spared)
            elif self.part == "embedder":
                patch.setattr(model, "before_embedding", lambda texts: self.tick() or embedding(texts))
            else:
                patch.setattr(stores, "upsert", in_halves)
                for name in ("create", "upsert", "delete", "page", "mark", "take_alias", "scrub", "drop"):
                    patch.setattr(stores, name, failing(getattr(stores, name)))
            yield
