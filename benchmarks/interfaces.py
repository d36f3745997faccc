"""How long a user waits: for commands as whole processes, and for a search through each warm interface."""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.measure import RAGLINE, attempt, chunks_of, environment, measure, table

_WARM_UP = 3


@contextmanager
def started(folder: Path, *arguments: str, **streams: Any) -> Iterator[subprocess.Popen[str]]:
    command = [*RAGLINE, *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment(), text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def timed(ask: Callable[[str], object], queries: Sequence[str]) -> list[float]:
    seconds = []
    for query in queries:
        began = time.perf_counter()
        assert ask(query), f"Nothing was found for {query!r}."
        seconds.append(time.perf_counter() - began)
    return seconds[_WARM_UP:]


def through_stdin(folder: Path, queries: Sequence[str]) -> list[float]:
    with started(folder, "search", "-", "--json", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(query: str) -> object:
            assert process.stdout
            print(query, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["hits"]

        return timed(ask, queries)


def through_http(folder: Path, queries: Sequence[str]) -> list[float]:
    import httpx

    token = measure([*RAGLINE, "token", "--scope", "search"], folder).output.strip()
    with (
        tempfile.NamedTemporaryFile("w") as log,
        started(folder, "serve", "--host", "127.0.0.1", "--port", "0", stdout=log, stderr=log) as server,
    ):
        deadline, logged = time.monotonic() + 120, Path(log.name).read_text
        while not (lines := [line for line in logged().split("\n")[:-1] if '"url"' in line]):
            assert server.poll() is None and time.monotonic() < deadline, logged()
            time.sleep(0.1)
        url, headers = json.loads(lines[0])["url"], {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as http:
            return timed(
                lambda query: (
                    http.post("/v1/search", json={"query": query}).raise_for_status().json()["hits"]
                ),
                queries,
            )


def through_mcp(folder: Path, queries: Sequence[str]) -> list[float]:
    from mcp import Client, StdioServerParameters

    async def session() -> list[float]:
        server = StdioServerParameters(
            command=RAGLINE[0], args=[*RAGLINE[1:], "mcp"], cwd=folder, env=environment()
        )
        async with Client(server, read_timeout_seconds=120) as client:
            loop = asyncio.get_running_loop()

            def ask(query: str) -> bool:
                call = client.call_tool("search_docs", {"query": query})
                return not asyncio.run_coroutine_threadsafe(call, loop).result().is_error

            return await asyncio.to_thread(timed, ask, queries)

    return asyncio.run(session())


def rows(folder: Path, repeats: int, searches: int, failed: list[str]) -> Iterator[tuple[str, str, int]]:
    chunks, count = chunks_of(folder), searches + _WARM_UP
    queries = [" ".join(chunks[n * len(chunks) // count].text.split()[:8]) for n in range(count)]

    def whole(*arguments: str) -> list[float]:
        return [measure([*RAGLINE, *arguments], folder, limit=300).seconds for _ in range(repeats + 1)][1:]

    cases: dict[str, Callable[[], list[float]]] = {
        "`ragline --help`": lambda: whole("--help"),
        "`ragline status`": lambda: whole("status"),
        "`ragline search`, cold": lambda: whole("search", "--", queries[count // 2]),
        "Warm search, `ragline search -`": lambda: through_stdin(folder, queries),
        "Warm search, HTTP": lambda: through_http(folder, queries),
        "Warm search, MCP": lambda: through_mcp(folder, queries),
    }
    for name, case in cases.items():
        with attempt(name, failed):
            seconds = case()
            yield name, f"{statistics.median(seconds) * 1000:,.0f} ms", len(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder in which `ragline sync` has run")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each command")
    parser.add_argument("--searches", type=int, default=30, help="queries through each warm interface")
    options = parser.parse_args()
    folder = options.folder.absolute()
    failed: list[str] = []
    header = [f"On {len(chunks_of(folder)):,} chunks", "Median", "Of"]
    table(header, rows(folder, options.repeats, options.searches, failed))
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
