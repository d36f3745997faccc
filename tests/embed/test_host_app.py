"""What embedding does to the process of an app that uses Ragline as a library."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from ragline.pipeline.embed import cache, embedder
from ragline.schemas.settings import EmbeddingSettings
from tests.kit import ROOT

APP = """
import logging, os, subprocess, sys
import sentence_transformers, torch, transformers

def state():
    inherited = subprocess.check_output(["env"])
    output = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    return dict(os.environ), inherited, torch.get_num_threads(), output, logging.root.handlers[:]

def refuse_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        print(event, arguments)
        raise RuntimeError

torch.set_num_threads(3)
before = state()
sys.addaudithook(refuse_network)
from ragline.pipeline.embed import embedder
from ragline.schemas.settings import EmbeddingSettings

for runtime in ("auto", "sentence-transformers"):
    settings = EmbeddingSettings(runtime=runtime)
    embedder.load(embedder.resolve(settings), settings).embed_documents(["one", "two"])
assert state() == before
"""


def test_embedding_changes_no_setting_prints_nothing_and_makes_no_request(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    embedder.load(embedder.resolve(EmbeddingSettings()), EmbeddingSettings())
    # The hub's telemetry caches what it fetched in HF_HOME, so an empty one shows whether it runs.
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE}
    app = subprocess.run([sys.executable, "-c", APP], cwd=ROOT, env=environment, capture_output=True)
    assert (app.returncode, app.stdout, app.stderr) == (0, b"", b"")


def test_a_model_is_loaded_once_and_its_load_does_not_hold_up_another():
    started, finish, loads = threading.Event(), threading.Event(), []

    @cache.load_once
    def load(name):
        loads.append(name)
        if name == "slow":
            started.set()
            assert finish.wait(60)
        return object()

    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(load, "slow") for _ in range(2)]
        started.wait()
        assert load("quick") is load("quick")
        finish.set()
    assert slow[0].result() is slow[1].result() and loads == ["slow", "quick"]
