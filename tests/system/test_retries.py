import time
from email.utils import formatdate

import pytest

from ragline.pipeline.system.retries import Backoff, every, retry_after


def test_a_backoff_obeys_longer_requests_up_to_its_limit_and_runs_out(monkeypatch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    backoff = Backoff([1, 2, 4, 8], longest=30)
    assert [backoff.wait(asked) for asked in (0, 20, 1, 31, 0)] == [True, True, True, False, False]
    assert (slept, backoff.retries) == ([1, 20, 4], 3)
    assert not Backoff(every(1, seconds=0)).wait()


@pytest.mark.parametrize("text", ["", "soon", "-5", "nan", formatdate(0), "Mon, 01 Jan 99999 00:00:00 GMT"])
def test_a_retry_after_that_is_unreadable_or_past_asks_for_nothing(text):
    assert retry_after({"retry-after": text}) == 0


def test_retry_after_is_seconds_or_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert [retry_after({"retry-after": text}) for text in ("7", formatdate(1e9 + 9, usegmt=True))] == [7, 9]
