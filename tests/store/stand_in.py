"""A stand-in for a Qdrant server: qdrant-client's local mode behind HTTP, on loopback.

`from tests.store.stand_in import qdrant` gives the fixture; `with StandIn() as qdrant` works anywhere.
Point Ragline at `qdrant.url`. Every request is checked, and one that Qdrant would refuse fails the test.
`Relay` records and fails requests in the same way, but has a real server answer them.
"""

import math
import re
import secrets
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from pydantic_core import from_json, to_json
from qdrant_client import QdrantClient, models

from ragline.pipeline.store.server import client, store
from tests.store.openapi import check_against_spec

LARGEST_REQUEST = 32 * 2**20
_DEEPEST = 123  # Levels inside a payload.
_DONE = {"operation_id": 0, "status": "completed"}
_ONE = "/collections/{collection_name}"
_ROUTES = {  # The handler, and the model of the body.
    ("GET", "/"): ("version", None),
    ("GET", "/aliases"): ("aliases", None),
    ("GET", "/collections"): ("collections", None),
    ("POST", "/collections/aliases"): ("change_aliases", models.ChangeAliasesOperation),
    ("GET", _ONE): ("describe", None),
    ("PUT", _ONE): ("create", models.CreateCollection),
    ("PATCH", _ONE): ("update", models.UpdateCollection),
    ("DELETE", _ONE): ("drop", None),
    ("GET", f"{_ONE}/exists"): ("exists", None),
    ("PUT", f"{_ONE}/index"): ("index", models.CreateFieldIndex),
    ("PUT", f"{_ONE}/points"): ("upsert", models.PointsList),
    ("POST", f"{_ONE}/points/delete"): ("delete", models.PointIdsList),
    ("POST", f"{_ONE}/points/count"): ("count", models.CountRequest),
    ("POST", f"{_ONE}/points/scroll"): ("scroll", models.ScrollRequest),
    ("POST", f"{_ONE}/points/query"): ("query_one", models.QueryRequest),
    ("POST", f"{_ONE}/points/query/batch"): ("query", models.QueryRequestBatch),
}


@dataclass
class Request:
    action: str  # A handler's name in _ROUTES.
    collection: str | None
    query: dict
    headers: Message
    body: dict | None
    size: int


@dataclass
class Fault:
    status: int = 503
    times: float = 1  # math.inf for good.
    after: int = 0  # Requests that pass first.
    applied: bool = False  # The request takes effect, and only its answer is lost.
    delay: float = 0  # Longer than the client's timeout, it is a timeout.
    headers: dict = field(default_factory=dict)
    answer: object = None  # JSON, or bytes for a page that is not Qdrant's.


class Refused(Exception):
    """A status and a reason."""


class StandIn:
    alias = "ragline"  # The tests that also run on a real server begin every name with it.

    def __init__(self, api_key=None):
        self.api_key, self.version = api_key, "1.19.0"
        self.local = QdrantClient(":memory:")  # To look and meddle behind Ragline's back.
        self.indexes = defaultdict(dict)  # Local mode has none.
        self.graphs = {}  # Nor does it keep a collection's `hnsw_config`.
        self.requests, self.invalid, self.faults = [], [], {}
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.direct_url = self.url  # For a client whose requests need not be recorded.

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()
        assert not self.invalid

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, action, status=503, **options):
        """The next request for this action (`*` for any) meets a Fault."""
        self.faults[action] = Fault(status, **options)

    def sent(self, *actions):
        return [request for request in self.requests if request.action in actions]

    def writes(self):
        return self.sent("change_aliases", "create", "update", "drop", "index", "upsert", "delete")

    def alias_targets(self):
        aliases = self.local.get_aliases().aliases
        return {
            alias.alias_name: alias.collection_name
            for alias in aliases
            if alias.alias_name.startswith(self.alias)
        }

    def names(self):
        return sorted(name for name in self._collections() if name.startswith(self.alias))

    def answer(self, method, target, headers, content):
        try:
            request, body = _parse(method, target, headers, content)
        except Exception as error:
            self.invalid.append(f"{method} {target}: {str(error)[:500]}")
            return 400, {}, _error(self.invalid[-1])
        if request.action == "version":
            return self._reply(method, target, request, body)
        with self._lock:
            self.requests.append(request)
            fault = self._fault(request.action)
            if not fault or fault.applied:
                reply = self._reply(method, target, request, body)
        if not fault:
            return reply
        time.sleep(fault.delay)
        return fault.status, fault.headers, fault.answer or _error("Injected fault")

    def _reply(self, method, target, request, body):
        if request.action == "version":  # The one answer that has no envelope and needs no key.
            return 200, {}, {"title": "qdrant", "version": self.version}
        try:
            return 200, {}, {"result": self._apply(request, body), "status": "ok", "time": 0.0}
        except Refused as refused:
            return refused.args[0], {}, _error(refused.args[1])
        except ValueError as error:  # From local mode, as for a vector of the wrong length.
            return 400, {}, _error(str(error))

    def _fault(self, action):
        fault = self.faults.get(action) or self.faults.get("*")
        if not fault or fault.times <= 0:
            return None
        fault.after -= 1
        fault.times -= fault.after < 0
        return fault if fault.after < 0 else None

    def _apply(self, request, body):
        if self.api_key and request.headers["api-key"] != self.api_key:
            raise Refused(401, "Invalid API key or JWT")
        local, name = self.local, request.collection
        if name and request.action not in ("create", "drop", "exists"):
            self._require(name)
        match request.action:
            case "aliases":
                return local.get_aliases()
            case "collections":
                return local.get_collections()
            case "change_aliases":
                for action in body.actions:
                    target, alias = action.create_alias.collection_name, action.create_alias.alias_name
                    if target not in self._collections():
                        raise _missing(target)
                    if alias in self._collections():
                        raise _taken(alias)
                return local.update_collection_aliases(body.actions)
            case "describe":
                info = local.get_collection(name)
                graph = self.graphs.get(self._resolve(name), {})
                info.config.hnsw_config = info.config.hnsw_config.model_copy(update=graph)
                return info
            case "exists":
                return {"exists": local.collection_exists(name)}
            case "create":
                if name in self._collections():
                    raise _taken(name)
                if local.collection_exists(name):
                    raise Refused(400, "Wrong input: Alias with the same name already exists")
                self.indexes.pop(name, None)
                self.graphs[name] = dict(request.body.get("hnsw_config", {}))
                return local.create_collection(
                    name, body.vectors, sparse_vectors_config=body.sparse_vectors, metadata=body.metadata
                )
            case "update":
                self.graphs.setdefault(self._resolve(name), {}).update(request.body.get("hnsw_config", {}))
                local.update_collection(name, metadata=body.metadata)
                return True
            case "drop":
                return local.delete_collection(name)
            case "index":
                self.indexes[name][body.field_name] = request.body["field_schema"]
                return _DONE
            case "upsert" | "delete" if not body.points:
                raise Refused(400, "Bad request: Empty update request")
            case "upsert":
                for point in body.points:
                    point.payload = _as_parsed(point.payload)
                return local.upsert(name, body.points)
            case "delete":
                return local.delete(name, body)
            case "count":
                return local.count(name)
            case "scroll":
                points, after = local.scroll(
                    name,
                    limit=body.limit,
                    offset=body.offset,
                    with_payload=True if body.with_payload is None else body.with_payload,
                    with_vectors=body.with_vector,
                )
                return {"points": points, "next_page_offset": after}
            case "query":
                return local.query_batch_points(name, [_exact(search) for search in body.searches])
            case "query_one":
                return local.query_batch_points(name, [_exact(body)])[0]

    def _require(self, name):
        if not self.local.collection_exists(name):
            raise _missing(name)

    def _collections(self):
        return [collection.name for collection in self.local.get_collections().collections]

    def _resolve(self, name):
        aliases = self.local.get_aliases().aliases
        return next((alias.collection_name for alias in aliases if alias.alias_name == name), name)


class Relay(StandIn):
    """Passes the requests on to a real server, and at the end drops the collections under its alias."""

    def __init__(self, url, key=None):
        super().__init__()
        self.alias = f"ragline-test-{secrets.token_hex(4)}"
        headers = {"api-key": key} if key else {}
        self.local = QdrantClient(url, port=None, headers=headers, timeout=60, check_compatibility=False)
        self.direct_url = url
        self._real = httpx.Client(base_url=url, headers=headers, timeout=60)

    def __exit__(self, *_):
        for name in self.names():
            self.local.delete_collection(name)
        self.local.close()
        self._real.close()
        super().__exit__()

    def _reply(self, method, target, request, body):
        answer = self._real.request(method, target, json=request.body)
        return answer.status_code, {}, answer.json()


def _parse(method, target, headers, content):
    url = urlsplit(target)
    named = (method, url.path) not in _ROUTES and re.match(r"/collections/([^/]+)", url.path)
    route = _ONE + url.path[named.end() :] if named else url.path
    action, model = _ROUTES[method, route]
    query, body = dict(parse_qsl(url.query)), from_json(content) if content else None
    assert len(content) <= LARGEST_REQUEST, "the request is too large"
    check_against_spec(method, route, query, body)
    request = Request(action, named[1] if named else None, query, headers, body, len(content))
    return request, model and model.model_validate(body)


def _as_parsed(value, depth=0):
    """A payload as Qdrant's JSON parser reads it."""
    if isinstance(value, dict | list) and depth > _DEEPEST:
        raise Refused(400, "Format error in JSON body: recursion limit exceeded")
    if isinstance(value, dict):
        return {key: _as_parsed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_parsed(item, depth + 1) for item in value]
    if type(value) is int and not -(2**63) <= value < 2**64:
        if abs(value) > sys.float_info.max:
            raise Refused(400, "Format error in JSON body: number out of range")
        return float(value)
    if type(value) is float and float(f"{value:.15g}") != value:
        return math.nextafter(value, 0)  # It gets the last digit of some long numbers wrong.
    return value


def _missing(name):
    return Refused(404, f"Not found: Collection `{name}` doesn't exist!")


def _taken(name):
    return Refused(409, f"Wrong input: Collection `{name}` already exists!")


def _exact(query):
    """Local mode compares every point, and warns of any parameter but `idf`."""
    return query if query.params and query.params.idf else query.model_copy(update={"params": None})


def _error(reason):
    return {"status": {"error": reason}, "time": 0.0}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        content = self.rfile.read(int(self.headers["content-length"] or 0))
        status, headers, answer = self.server.stand_in.answer(self.command, self.path, self.headers, content)
        page = isinstance(answer, bytes)
        content = answer if page else to_json(answer)
        kind = "text/html" if page else "application/json"
        try:
            self.send_response(status)
            for name, value in {"Content-Type": kind, "Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)
        except ConnectionError:  # The client timed out, or was killed.
            pass

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


@contextmanager
def running(stand_in, monkeypatch):
    """Retries do not pause."""
    monkeypatch.setattr(client, "PAUSES", (0,) * len(client.PAUSES))
    monkeypatch.setattr(store, "LAG_PAUSES", (0,) * len(store.LAG_PAUSES))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with stand_in:
        yield stand_in


@pytest.fixture
def qdrant(monkeypatch):
    with running(StandIn(), monkeypatch) as stand_in:
        yield stand_in
