"""Two ways to start a process that runs `server.serve` between two pipes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading

from halofuse.cli.readers.server import serve

# It imports from where this process does, and so never from a folder of somebody's results.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from halofuse.cli.readers.server import serve"


def spawn() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", f"{_PROGRAM}; serve()", *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # Libraries complain there of what does no harm.
    )


def can_fork() -> bool:
    """Another thread might hold a lock, and macOS's libraries do not survive a fork."""
    # A new pipe would take the number of a standard stream that is closed.
    has_streams = None not in (sys.__stdin__, sys.__stdout__, sys.__stderr__)
    return sys.platform == "linux" and threading.active_count() == 1 and has_streams


class Fork:
    """Behaves as what `spawn` returns, without the quarter of a second that its imports take."""

    def __init__(self) -> None:
        (requests, to_child), (from_child, answers) = os.pipe(), os.pipe()
        self.returncode: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(to_child)
                os.close(from_child)
                os.dup2(requests, 0)
                os.dup2(answers, 1)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                serve()
            finally:
                os._exit(1)
        os.close(requests)
        os.close(answers)
        self.stdin, self.stdout = os.fdopen(to_child, "wb"), os.fdopen(from_child, "rb")

    def _reap(self, options: int) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self._pid, options))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def kill(self) -> None:
        if self.returncode is None:
            os.kill(self._pid, signal.SIGKILL)
