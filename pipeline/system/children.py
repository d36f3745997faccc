"""Starts one of our modules as a child process, which ends when its parent does.

The parent calls `start` and the child calls `follow_parent`. The link between them is the child's stdin:
the system closes that pipe however the parent dies, by SIGKILL too. `call` does both for one function call.
"""

import os
import pickle
import pkgutil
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
    Stdin is a pipe that can carry messages. Closing it ends the child. Telemetry is off in the child.
    """
    paths = [os.path.abspath(path) for path in sys.path if os.path.exists(path) and not Path().samefile(path)]
    command = [sys.executable, "-P", __file__, os.pathsep.join(paths), module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, **options)


def call(function: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls "module:function" in a child, whose output is dropped, and returns the result.

    A RaglineError is raised again here. Any other failure raises ChildProcessError.
    """
    with start(function, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((args, kwargs), child.stdin)
            child.stdin.flush()
            answer, status = child.stdout.read(), child.wait()
        finally:
            child.kill()
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    if status:
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        raise ChildProcessError(f"its process ended with {ending}")
    if isinstance(result := pickle.loads(answer), Exception):
        raise result
    return result


def _kill_self() -> None:
    """Kills this process. If it has its own session, the programs that it started are killed too."""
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


def _answer(function: str) -> None:
    """The child's half of `call`."""
    from ragline.schemas.errors import RaglineError

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    follow_parent()
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        try:
            args, kwargs = pickle.load(sys.stdin.buffer)
            result = pkgutil.resolve_name(function)(*args, **kwargs)
        except Exception as error:
            ours = isinstance(error, RaglineError)
            result = error if ours else ChildProcessError(str(error) or type(error).__name__)
        pickle.dump(result, answer)
    os._exit(0)  # Unloading torch takes a second.


def _run(parent_paths: str, module: str, *arguments: str) -> None:
    """The child's first step. The parent's import paths go last, where they can shadow nothing."""
    sys.path += [path for path in parent_paths.split(os.pathsep) if path and path not in sys.path]
    os.environ.update(DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    # The path is not resolved, because ragline/pipeline is a symlink in a checkout.
    spec = PathFinder.find_spec("ragline", [str(Path(__file__).parents[3])])
    assert spec and spec.loader
    sys.modules["ragline"] = package = module_from_spec(spec)
    spec.loader.exec_module(package)
    sys.argv[1:] = arguments
    if ":" in module:
        _answer(module)
    else:
        runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run(*sys.argv[1:])
