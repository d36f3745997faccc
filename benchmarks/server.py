"""The server, as a process on loopback: edits' latency, events a second, kills, and search's latency."""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from benchmarks.measure import RAGLINE, measure, table
from ragline.pipeline.embed import embedder
from tests.http.running import SECRET, Server, signed, until
from tests.kit import FakeModel, Home, prose, start

Rows = Iterator[tuple[str, str]]


def spread(seconds: Sequence[float]) -> str:
    p95 = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    return f"p50 {statistics.median(seconds) * 1000:,.0f} ms, p95 {p95 * 1000:,.0f} ms, of {len(seconds)}"


def fill(home: Home, documents: int, paragraphs: int, folder: str = ".") -> None:
    for n in range(documents):
        home.write(f"{folder}/{n}.md", prose(f"{folder}{n}", paragraphs))


def edits(home: Home, options: argparse.Namespace) -> Rows:
    """With the real model. Each edit adds a sentence to a document, and is timed until a search finds it."""
    fill(home, 10, 6)
    fill(home, 2000, 20, "../large")
    home.configure(f'secret = "{SECRET}"\n[sources.large]\nurl = "large"')
    measure([*RAGLINE, "sync", "--source", "docs"], home.root)

    def edit(n: int) -> float:
        time.sleep(random.uniform(0, 0.2))  # Or the edits would fall in step with the sync's batches.
        word = "zq" + "".join("bcdfghjklm"[int(digit)] for digit in f"{n:04}")  # BM25 splits at digits.
        home.write(path := f"{n % 10}.md", f"{prose(f'.{n % 10}', 6)} This is {word}.")
        started = time.perf_counter()
        server.http.post("/v1/webhooks/docs", **signed({"paths": [path]}, str(n))).raise_for_status()
        until(lambda: server.found(word) == [path], pause=0.02)
        return time.perf_counter() - started

    with Server(home.root, "ragline") as server:
        yield "Webhook to searchable, idle", spread([edit(n) for n in range(options.edits)])
        with start("sync", "--source", "large", cwd=home.root) as sync:
            try:
                until(lambda: server.metrics()["documents"] > 10, 120, 0.5)
                times = [edit(options.edits + n) for n in range(options.edits)]
                assert sync.poll() is None, "The sync ended before the edits did."
            finally:
                sync.terminate()
                sync.communicate()
        yield "Webhook to searchable, during a sync", spread(times)


def send(server: Server, paths: Sequence[str]) -> None:
    """From eight connections, with http.client, which leaves more of the cores to the server than httpx."""
    headers = {"Authorization": f"Bearer {server.admin}", "Content-Type": "application/json"}

    def one_connection(some: Sequence[str]) -> None:
        connection = HTTPConnection("127.0.0.1", server.http.base_url.port)
        for path in some:
            body = json.dumps({"source": "docs", "paths": [path]}).encode()
            connection.request("POST", "/v1/events", body, headers | {"Idempotency-Key": os.urandom(8).hex()})
            answer = connection.getresponse()
            assert answer.read() and answer.status == 202
        connection.close()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(one_connection, [paths[n::8] for n in range(8)]))


def intake(home: Home, options: argparse.Namespace) -> Rows:
    """Each event names a new file, so none coalesces, and the worker indexes meanwhile. Fake model."""
    fill(home, count := options.events // 2, 1)
    with Server(home.root) as server:
        started = time.perf_counter()
        send(server, [f"{n}.md" for n in range(count)])
        yield "Events accepted a second", f"{count / (time.perf_counter() - started):,.0f}, of {count:,}"


def kills(home: Home, options: argparse.Namespace) -> Rows:
    """Each server is killed as it accepts its last event, with the work under way. Fake model."""
    rng, names = random.Random(0), [f"{n}.md" for n in range(max(20, options.events // 10))]
    fill(home, len(names), 2)
    home.sync()
    for _ in range(options.kills):
        changed = rng.sample(names, len(names) // 3)
        for at, path in enumerate(changed):
            if at % 20 == 19:
                (home.docs / path).unlink(missing_ok=True)
            else:
                home.write(path, prose(rng.random(), 2))
        paths = changed + rng.choices(names, k=max(0, options.events // options.kills - len(changed)))
        rng.shuffle(paths)
        with Server(home.root) as server:
            send(server, paths)
            server.process.kill()
    with Server(home.root) as server:
        left = server.metrics()["queue_depth"]
        server.drain(300)
    home.assert_equals_a_fresh_build()
    yield (
        f"{options.events:,} events and {options.kills} kills",
        f"equal to a fresh build; {left:,.0f} jobs were open at the last start",
    )


def search(home: Home, options: argparse.Namespace) -> Rows:
    """The documents' vectors are random stand-ins. The server embeds each query with the real model."""

    def stand_in(version, settings):
        def embed(texts):
            vectors = np.random.default_rng().standard_normal((len(texts), version.dimension), np.float32)
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

        return SimpleNamespace(runtime="stand-in", embed_documents=embed)

    for n in range(options.chunks // 20):
        home.write(f"{n}.md", "\n\n".join(f"# Part {k}\n\n{prose(n * 20 + k, 1)}" for k in range(20)))
    with mock.patch.object(embedder, "load", stand_in):
        home.sync()
    chunks, times = home.json("status")["chunks"], []
    with Server(home.root, "ragline") as server:
        for n in range(300):
            query, started = prose(-n, 1).partition(".")[0], time.perf_counter()
            assert server.found(query, mode="hybrid")
            times.append(time.perf_counter() - started)
    yield f"Hybrid search, {chunks:,} chunks with stand-in vectors", spread(times)


def main() -> None:
    parts = {part.__name__: part for part in (edits, intake, kills, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(parts), help="May be repeated.")
    for name, default in {"edits": 25, "events": 5000, "kills": 5, "chunks": 20_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, rows = parser.parse_args(), []
    os.environ.update(PYTHONPATH=str(Path(__file__).parents[1]), PREFECT_API_URL="")
    for name in options.only or parts:
        with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
            if parts[name] is kills:
                FakeModel().install(lambda *what: stack.enter_context(mock.patch.object(*what)))
            for row in parts[name](Home(Path(temporary, "home")), options):
                print(*row, sep=": ", file=sys.stderr)
                rows.append(row)
    table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
