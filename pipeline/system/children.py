"""Starts one of our modules as a child process, which ends when its parent does.

The parent calls `start` and the child calls `follow_parent`. The link between them is the child's stdin:
the system closes that pipe however the parent dies, by SIGKILL too.
"""

import os
import runpy
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any


def start(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Runs `module` as `python -m` does, but from this copy of Ragline and never from the working folder.

    `options` are Popen's, such as `env`, `stdout`, or `start_new_session` to keep Ctrl-C from the child.
    Stdin is a pipe that can carry messages. Closing it ends the child.
    """
    paths = [os.path.abspath(path) for path in sys.path if os.path.exists(path) and not Path().samefile(path)]
    command = [sys.executable, "-P", __file__, os.pathsep.join(paths), module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, **options)


def _kill_self() -> None:
    """A child with a session of its own takes the programs that it started with it."""
    os.kill(0 if os.getpgrp() == os.getpid() else os.getpid(), signal.SIGKILL)


def follow_parent(stop: Callable[[], object] = _kill_self) -> None:
    """Calls `stop` in a background thread once the parent has died or has closed this process's stdin.

    Nothing is read from stdin, so the child can go on to read it or to redirect it.
    """
    pipe = select.poll()
    pipe.register(os.dup(0), select.POLLHUP)

    def watch() -> None:
        while not pipe.poll():  # On macOS, a message can end the wait too.
            time.sleep(0.05)
        stop()

    threading.Thread(target=watch, daemon=True).start()


def _run(parent_paths: str, module: str, *arguments: str) -> None:
    """The child's first step. The parent's import paths go last, where they can shadow nothing."""
    sys.path += [path for path in parent_paths.split(os.pathsep) if path and path not in sys.path]
    # The path is not resolved, because ragline/pipeline is a symlink in a checkout.
    spec = PathFinder.find_spec("ragline", [str(Path(__file__).parents[3])])
    assert spec and spec.loader
    sys.modules["ragline"] = package = module_from_spec(spec)
    spec.loader.exec_module(package)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run(*sys.argv[1:])
