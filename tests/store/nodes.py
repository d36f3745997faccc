"""Qdrant servers of a test's own, on loopback. RAGLINE_TEST_QDRANT_PROGRAM is the path of `qdrant`."""

import json
import os
import socket
import subprocess

import httpx
import psutil

from tests.http.running import until

PROGRAM = os.environ.get("RAGLINE_TEST_QDRANT_PROGRAM")
# Qdrant opens every address if it cannot use its config file, so the host is given here as well.
_ENV = {"QDRANT__SERVICE__HOST": "127.0.0.1"}


class Node:
    def __init__(self, folder, service=None, collection=None, cluster=False, join=None, program=PROGRAM):
        """`service` and `collection` add to those parts of Qdrant's config. `join` is a cluster's node."""
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
            port, peer_port = one.getsockname()[1], two.getsockname()[1]
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        self.peer_url = f"http://127.0.0.1:{peer_port}"
        config = {
            "telemetry_disabled": True,
            "service": {"host": "127.0.0.1", "http_port": port, "grpc_port": None, **(service or {})},
            "cluster": {"enabled": cluster, "p2p": {"port": peer_port}},
            "storage": {"collection": collection or {}},
        }
        folder.mkdir()
        (folder / "qdrant.yaml").write_text(json.dumps(config))  # Qdrant ignores a file named .json.
        self._command = [os.path.abspath(program), "--config-path", "qdrant.yaml", "--disable-telemetry"]
        self._command += ["--uri", self.peer_url] if cluster else []
        self._command += ["--bootstrap", join.peer_url] if join else []
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self._process = None

    def start(self):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, cwd=self.folder, env=_ENV, stdout=log, stderr=log)
        until(self._ready, 60, 0.1)
        sockets = psutil.Process(self._process.pid).net_connections()
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def get(self, path):
        return self.http.get(path).raise_for_status().json()["result"]

    def _ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False
