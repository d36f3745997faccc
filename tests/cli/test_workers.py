import io
import json
import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from ragline.pipeline.parse import sandbox
from ragline.schemas.settings import ParsingSettings
from tests.kit import counts, finish, start

BAD_PARSER = """
import ctypes, os, pathlib

version = 1

def parse(data):
    if data == b"hang":
        pathlib.Path(__file__).with_name("worker.pid").write_text(str(os.getpid()))
        ctypes.CDLL(None).sleep(600)
    if data == b"crash":
        ctypes.string_at(0)
    return bytearray(2**30) if data == b"greed" else data.decode()
"""


def use_bad_parser(home, settings=""):
    """It does what a file's one word says."""
    (home.root / "bad.py").write_text(BAD_PARSER)
    home.configure(f'[[sources.docs.rules]]\nglob = "*"\nparser = "bad:parse"\n{settings}')


def test_a_parser_that_hangs_crashes_or_eats_memory_fails_alone(home):
    use_bad_parser(home, "[parsing]\ntimeout_seconds = 3\nmax_memory_mb = 512")
    for word in ["crash", "fine", "greed", "hang", "later"]:
        home.write(f"{word}.txt", word)
    reasons = {failure["path"]: failure["reason"] for failure in home.sync(status=1)["failures"]}
    assert "bad:parse crashed (Segmentation fault" in reasons.pop("crash.txt")
    assert "parsing.timeout_seconds" in reasons.pop("hang.txt")
    if sys.platform == "linux":
        assert "parsing.max_memory_mb" in reasons.pop("greed.txt")
    assert home.found("fine later") == ["fine.txt", "later.txt"]
    (home.root / "bad.py").write_text("version = 1\ndef parse(data): return data.decode()")
    assert counts(home.sync(status=1))["added"] == 1  # Only the timeout is tried again.


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_worker_ends_with_its_parent(home, number):
    use_bad_parser(home)
    home.write("hang.txt", "hang")
    process, file = start("sync", cwd=home.root, module="tests.with_fake_model"), home.root / "worker.pid"
    while not (file.exists() and file.read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    worker = psutil.Process(int(file.read_text()))
    process.send_signal(number)
    _, error = finish(process, status=130 if number == signal.SIGINT else -9)
    assert not psutil.wait_procs([worker], timeout=5)[1] or worker.status() == psutil.STATUS_ZOMBIE
    assert number == signal.SIGKILL or len(error.splitlines()) == 1


@pytest.mark.skipif(not shutil.which("tesseract") and not os.environ.get("CI"), reason="needs tesseract")
def test_scanned_pages_are_picked_up_once_tesseract_is_there(home):
    from fpdf import FPDF
    from PIL import Image, ImageDraw, ImageFont

    scan = Image.new("L", (1400, 400), "white")
    words = "The warehouse opens at seven\nand closes every evening at nine."
    ImageDraw.Draw(scan).text((50, 80), words, font=ImageFont.load_default(60))
    scan.save(png := io.BytesIO(), "PNG")
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("helvetica")
    pdf.cell(text="This typed page is about parking.")
    pdf.add_page()
    pdf.image(scan, w=190)
    home.write("part.pdf", bytes(pdf.output()))
    home.write("whole.png", png.getvalue())

    without = os.environ | {"PATH": ""}
    out, _ = finish(start("sync", "--json", cwd=home.root, module="tests.with_fake_model", env=without), 1)
    assert "tesseract" in json.loads(out)["warnings"][0]["reason"]
    assert "tesseract" in json.loads(out)["failures"][0]["reason"]
    assert (home.found("parking"), home.found("warehouse")) == (["part.pdf"], [])
    report = home.sync()
    assert (counts(report), report["warnings"]) == ({"added": 1, "updated": 1}, [])
    assert home.found("warehouse") == ["part.pdf", "whole.png"]


def test_the_worker_of_a_large_parent_is_kept():
    settings, ballast = ParsingSettings(max_memory_mb=512), b"x" * 200 * 2**20
    sandbox.close()
    workers = []
    for _ in range(2):
        assert sandbox.parse_isolated([(b"words", ".txt", "auto")], settings)[0].markdown == "words"
        workers.append(psutil.Process().children())
    assert ballast and workers[0] == workers[1] != []
