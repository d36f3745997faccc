"""The embedding service backend, against an HTTP server on loopback."""

import json
import re
import threading
import time
import zlib
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from ragline.pipeline.embed import embedder
from ragline.pipeline.embed.service import PROBES
from ragline.pipeline.system import retries
from ragline.schemas.base import digest
from ragline.schemas.errors import DocumentError, RaglineError, TransientError
from ragline.schemas.recipe import EmbeddingVersion
from ragline.schemas.settings import EmbeddingSettings
from tests.kit import Home, prose

KEY = "sk-very-secret-key"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.request = request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.inputs.append(texts := request["input"])
        server.keys.add(key := self.headers["Authorization"])
        server.before()
        status, headers = server.faults.pop(0) if server.faults else (server.status(request), {})
        if status is None:
            return
        if server.key and key != f"Bearer {server.key}":
            status = 401
        if "api-version" in self.path and self.headers["api-key"] != server.key:
            status = 401
        if status == 200:
            server.embedded += [text for text in texts if text not in PROBES]
        size = request.get(server.size_parameter)
        data = [{"index": at, "embedding": server.vector(text, size)} for at, text in enumerate(texts)]
        server.random.shuffle(data)
        body = json.dumps({"data": server.spoil(data)} if status == 200 else {"error": f"No, {key}"})
        self.send_response(status if self.path == server.path else 404)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Bags of hashed words: shuffled, not of unit length, and never twice the same."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.weights, self.dimension, self.key = "first", 64, None
        self.inputs, self.keys, self.faults = [], set(), []
        self.before, self.spoil = lambda: None, lambda data: data
        self.status, self.embedded = lambda request: 200, []
        self.path, self.size_parameter = "/v1/embeddings", "dimensions"
        self.random = np.random.default_rng(0)

    def vector(self, text, size=None):
        vector = self.random.normal(0, 0.002, size or self.dimension)
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(f"{word}{self.weights}{word}".encode()) % len(vector)] += 1
        return vector.tolist()


@pytest.fixture
def serve():
    servers = []

    def start():
        servers.append(server := Server())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, time=time.time, monotonic=time.monotonic)
    monkeypatch.setattr(retries, "time", clock)
    return waits


@pytest.fixture
def home(tmp_path, monkeypatch, server):
    monkeypatch.setenv("RAGLINE_EMBEDDING__API_KEY", KEY)
    server.key = KEY
    home = Home(tmp_path / "home")
    use(home, server.url)
    for name, text in {"a": "Apples are red.", "b": "Bananas grow in bunches.", "c": prose(1)}.items():
        home.write(f"{name}.md", text)
    return home


def use(home, url, more=""):
    home.configure(f'[embedding]\nmodel = "served"\nurl = "{url}"\n{more}')


def served_model(server, **settings):
    settings = EmbeddingSettings(**{"model": "served", "url": server.url} | settings)
    return embedder.load(embedder.resolve(settings), settings)


def best(home, query):
    return home.hits(query, "--mode", "dense")[0]["path"]


def test_sync_search_and_an_unchanged_rebuild(home):
    assert home.sync()["chunks"]["embedded"] >= 3
    assert (best(home, "red apples"), best(home, "bananas grow")) == ("a.md", "b.md")
    report = home.json("rebuild")
    assert (report["swapped"], report["chunks"]["embedded"]) == (True, 0)
    assert not any(KEY.encode() in file.read_bytes() for file in home.root.rglob("*.db*"))


def test_batches_keep_their_limits_and_their_order(server):
    model = served_model(server, batch_size=5, batch_tokens=128, document_prompt="doc ")
    texts = [f"word{n}" for n in range(7)] + [f"{word} " * 60 for word in ("long", "wide", "tall")]
    vectors = model.embed_documents(texts)
    expected = np.array([server.vector(f"doc {text}") for text in texts])
    assert vectors == pytest.approx(expected / np.linalg.norm(expected, axis=1, keepdims=True), abs=0.02)
    assert [len(some) - len(PROBES) for some in server.inputs[1:]] == [3, 3, 2, 1, 1]


def test_a_long_query_is_cut_and_a_long_chunk_is_refused(server):
    model = served_model(server)
    model.embed_query("word " * 5000)
    assert 250 <= len(server.inputs[-1][0].split()) <= 256
    with pytest.raises(DocumentError, match="reads 256"):
        model.embed_documents(["word " * 300])


def test_a_hub_models_own_tokenizer_and_window_are_used(server):
    local = embedder.resolve(EmbeddingSettings())
    for settings in ({"model": local.model}, {"tokenizer": local.model}):
        served = served_model(server, **settings).version
        assert served.max_tokens == local.max_tokens
        assert served.id != local.id
        assert embedder.count_tokens(served, PROBES) == embedder.count_tokens(local, PROBES)


def test_transient_faults_are_waited_out(home, server, waits):
    date = formatdate(time.time() + 50, usegmt=True)
    server.faults = [(429, {"Retry-After": "7"}), (503, {"Retry-After": date}), (None, {}), (500, {})]
    assert KEY not in home.run("sync").output
    assert (len(waits), waits[0]) == (4, 7)
    assert 20 < waits[1] <= 50
    assert best(home, "red apples") == "a.md"


def test_retries_are_bounded(server, waits):
    model = served_model(server, retries=2)
    server.faults = [(502, {})] * 5 + [(429, {"Retry-After": "3600"})]
    with pytest.raises(TransientError, match="502"):
        model.embed_documents(["a"])
    with pytest.raises(TransientError, match="3600 s"):
        model.embed_documents(["a"])
    assert len(waits) == 3  # One for the text, and two for the probe.


@pytest.mark.parametrize("status", [400, 401, 403, 404, 307])
def test_a_service_that_refuses_everything_stops_the_run_and_the_key_stays_hidden(
    home, server, serve, waits, status
):
    home.sync()
    home.write("a.md", "Apricots.")
    server.faults = [(status, {"Location": (other := serve()).url + "/embeddings"})] * 9
    output = home.run("sync", status=2).output
    assert f"answered {status}" in output
    assert KEY not in output + home.run("status", "--json").output
    assert (waits, other.inputs, home.found("apples")) == ([], [], ["a.md"])


@pytest.mark.parametrize(
    "status", [lambda request: 500, lambda request: 400 if len(request["input"]) > len(PROBES) else 200]
)
def test_a_fault_of_the_service_is_not_blamed_on_a_text(server, status):
    model = served_model(server)
    server.status = status
    with pytest.raises(RaglineError, match=r"answered [45]00"):
        model.embed_documents(["a"])


@pytest.mark.parametrize(
    "statuses", [[400], [500], [500, 500, 200, 500], [500] * 5, [502, 502, 200, 502, 502, 502]]
)
def test_a_brief_fault_is_not_blamed_on_a_text(server, statuses):
    model = served_model(server)
    server.faults = [(status, {}) for status in statuses]
    assert model.embed_documents(["a"]).shape == (1, 64)


@pytest.mark.parametrize("status", [400, 403, 500, 502, 503, None])
def test_a_refused_text_fails_its_document_alone(home, server, status):
    for number in range(9):
        home.write(f"{number}.md", f"Cherry number {number}.")
    home.write("5.md", "Cherry poison.")
    server.status = lambda request: status if "poison" in str(request["input"]) else 200
    output = home.run("sync", status=1).output
    assert "5.md" in output and KEY not in output
    assert (f"answered {status}" if status else "did not answer") in output
    # Only an overloaded service is asked again, so the job of any other refusal is a dead letter.
    assert home.json("status")["failures"][0]["retryable"] == (status == 503)
    assert home.found("cherry") == [f"{number}.md" for number in range(9) if number != 5]
    assert len(server.embedded) == len(set(server.embedded))


def test_a_text_that_gets_no_usable_vector_is_refused(server):
    model, vector = served_model(server), server.vector
    server.vector = lambda text, size: [None] * 64 if text == "poison" else vector(text)
    with pytest.raises(DocumentError, match="not finite"):
        model.embed_documents(["poison"])


def test_requests_that_are_too_large_for_the_service_are_split(home, server):
    server.status = lambda request: 413 if len(request["input"]) > 3 else 200
    assert home.sync()["chunks"]["embedded"] == len(server.embedded) >= 3


def test_a_small_quota_advances_with_every_run(home, server):
    home.sync()
    use(home, server.url, "batch_size = 3")
    for number in range(6):
        home.write(f"{number}.md", f"Cherry number {number}.")
    server.status, server.embedded = lambda request: 429, []
    for status in (2, 2, 0):
        server.faults = [(200, {})] * 2
        home.run("sync", status=status)
    assert len(server.embedded) == len(home.found("cherry")) == 6


def test_documents_outwait_a_quota_per_minute_and_a_query_does_not(server, waits):
    model = served_model(server)
    server.status = lambda request: 200 if sum(waits) > 65 else 429
    assert model.embed_documents(["a"]).shape == (1, 64)
    waits.clear()
    for server.faults in ([], [(429, {"Retry-After": "30"})]):
        with pytest.raises(TransientError, match="429"):
            model.embed_query("a")
    assert sum(waits) < 3
    assert embedder.wait_for_quota(model.embed_query, "a").shape == (64,)


def test_a_rebuilds_checks_outwait_a_quota_per_minute(home, server, waits):
    home.sync()
    server.weights, server.inputs = "second", []
    server.status = lambda request: 200 if len(server.inputs) <= 2 or sum(waits) > 65 else 429
    assert home.json("rebuild")["swapped"]
    assert sum(waits) > 65


def test_a_request_keeps_waiting_while_others_use_up_the_quota(server, monkeypatch):
    model = served_model(server, retries=1)
    monkeypatch.setattr(retries.time, "sleep", lambda _: model.embed_documents(["other"]))
    server.status = lambda request: 429 if "mine" in request["input"] and len(server.embedded) < 3 else 200
    model.embed_documents(["mine"])
    assert server.embedded == ["other"] * 3 + ["mine"]


@pytest.mark.parametrize(
    ("size_parameter", "refuses"),
    [
        ("dimensions", lambda request: False),
        ("dimensions", lambda request: "encoding_format" not in request),
        ("output_dimension", lambda request: {"encoding_format", "dimensions"} & set(request)),
    ],
    ids=["OpenAI", "a gateway", "Voyage"],
)
def test_each_service_gets_the_parameters_that_it_accepts(home, server, size_parameter, refuses):
    server.size_parameter, server.status = size_parameter, lambda request: 400 if refuses(request) else 200
    home.sync()
    use(home, server.url, "dimensions = 48")
    assert home.json("status")["rebuild_due"]
    assert best(home, "red apples") == "a.md"  # The live generation still asks for whole vectors.
    assert home.json("rebuild")["swapped"]
    assert best(home, "red apples") == "a.md"
    assert {len(point.dense) for point in home.points()} == {48}


def test_dimensions_that_would_be_ignored_are_refused(server):
    server.size_parameter = None
    with pytest.raises(RaglineError, match="64 dimensions when asked for 48"):
        served_model(server, dimensions=48)
    with pytest.raises(ValueError, match="needs url"):
        EmbeddingSettings(dimensions=48)


def test_a_version_stored_without_parameters_keeps_its_digest_and_its_requests(server):
    stored = served_model(server).version.model_dump(mode="json")
    del stored["service"]["parameters"]
    version = EmbeddingVersion.model_validate(stored)
    assert digest(version) == digest(stored)
    embedder.load(version, EmbeddingSettings()).embed_query("a")
    assert server.request["encoding_format"] == "float"


def test_azures_url_keeps_its_api_version(home, server):
    server.path = "/openai/deployments/small/embeddings?api-version=2024-10-21"
    use(home, server.url.removesuffix("/v1") + server.path)
    home.sync()
    assert best(home, "red apples") == "a.md"


@pytest.mark.parametrize(
    "url",
    [
        f"http://me:{KEY}@127.0.0.1/v1",
        f"http://127.0.0.1/v1?key={KEY}",
        f"http://127.0.0.1/v1?api-version=1&api-key={KEY}",
        KEY,
    ],
)
def test_a_url_with_a_secret_is_refused_unquoted(home, url):
    use(home, url)
    output = home.run("status", status=2).output
    assert "embedding.url" in output
    assert KEY not in output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "2 vectors for 3 texts"),
        ({"index": 9}, "indexes"),
        ({"embedding": [1.0]}, "different dimensions"),
        ({"embedding": [float("nan")] * 64}, "not finite"),
        ({"embedding": [0] * 64}, "zero"),
        ({"embedding": None}, "not a list of embeddings"),
    ],
)
def test_a_bad_reply_is_refused(server, change, message):
    model = served_model(server)
    server.spoil = lambda data: data[1:] + ([data[0] | change] if change else [])
    with pytest.raises(RaglineError, match=message):
        model.embed_documents(["a"])


@pytest.mark.parametrize("change", [{"weights": "second"}, {"dimension": 48}])
def test_a_model_that_changed_is_refused_until_a_rebuild(home, server, change):
    first = home.sync()["chunks"]["embedded"]
    assert best(home, "red apples") == "a.md"
    vars(server).update(change)
    home.write("d.md", "Dates are sweet.")
    for command in (["search", "apples"], ["sync"]):
        assert "ragline rebuild" in home.run(*command, status=2).stderr
    assert home.found("apples") == ["a.md"]
    assert home.json("rebuild")["chunks"]["embedded"] >= first
    home.sync()
    assert (best(home, "red apples"), best(home, "sweet dates")) == ("a.md", "d.md")


def test_a_change_within_a_sync_leaves_no_vector_of_the_new_model(home, server):
    use(home, server.url, "batch_size = 3")
    server.before = lambda: setattr(server, "weights", "first" if len(server.inputs) < 3 else "second")
    assert "has changed" in home.run("sync", status=2).stderr
    server.before, server.weights = lambda: None, "first"
    home.sync()
    assert (best(home, "red apples"), best(home, "bananas grow")) == ("a.md", "b.md")


def test_an_old_generation_keeps_its_service_and_never_gets_the_new_key(home, server, serve, monkeypatch):
    home.sync()
    new = serve()
    use(home, new.url)
    monkeypatch.setenv("RAGLINE_EMBEDDING__API_KEY", "new-key")
    assert home.json("status")["rebuild_due"]
    assert "other_keys" in home.run("search", "apples", status=2).stderr
    monkeypatch.setenv("RAGLINE_EMBEDDING__OTHER_KEYS", json.dumps({server.url + "/": KEY}))
    assert (best(home, "red apples"), new.inputs) == ("a.md", [])
    assert home.json("rebuild")["chunks"]["embedded"] == 0  # The same model has only moved.
    assert best(home, "red apples") == "a.md"
    assert (server.keys, new.keys) == ({f"Bearer {KEY}", None}, {"Bearer new-key"})
