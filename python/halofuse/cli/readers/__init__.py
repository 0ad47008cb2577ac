"""Files to pictures, in other processes, so that a decoder that crashes costs only its own pair.

A process answers one request at a time, remembers nothing, and lasts as long as this one. Its side
is `server`; `formats` has the readers.
"""

from __future__ import annotations

import atexit
import pickle
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import Popen
from typing import IO, Any, cast

from halofuse.cli.errors import PairError, reason
from halofuse.cli.readers.picture import Picture, ReadOptions
from halofuse.cli.readers.processes import Fork, can_fork, spawn

_MOST_PROCESSES = 16  # More would wait for memory at 1080p, and for the GIL on small images.


class _Decoder:
    def __init__(self, process: Popen[bytes] | Fork) -> None:
        self.process = process
        self._requests = cast(IO[bytes], process.stdin)
        self._answers = cast(IO[bytes], process.stdout)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # A wide pipe is quicker, and a user may have only so many.
                fcntl.fcntl(self._answers, fcntl.F_SETPIPE_SZ, 2**20)

    def answer(self, request: object) -> Any:
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            return pickle.load(self._answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self.close()
            how = signal.strsignal(-code) if code < 0 else f"status {code}"
            return PairError(f"crashed its decoder ({how})")
        except BaseException:  # The rest of this answer would pass for the next.
            self.close()
            raise

    def close(self) -> int:
        self.process.kill()
        self._answers.close()
        with suppress(OSError):  # A request may be left in its buffer.
            self._requests.close()
        return self.process.wait() or 0


_idle: list[_Decoder] = []
_places = threading.Semaphore(_MOST_PROCESSES)


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def prepare(readers: int) -> None:
    """Before any thread starts, the processes for so many of them may be had cheaply."""
    with suppress(OSError):
        while can_fork() and len(_idle) < min(readers, _MOST_PROCESSES):
            _idle.append(_Decoder(Fork()))


def _borrowed() -> _Decoder:
    with suppress(IndexError):
        while (decoder := _idle.pop()).process.poll() is not None:
            decoder.close()
        return decoder
    try:
        return _Decoder(spawn())
    except OSError as error:
        raise PairError(f"cannot start a decoder: {reason(error)}") from None


def _ask(path: Path, name: str, options: ReadOptions, wants_pixels: bool) -> Any:
    with _places:
        decoder = _borrowed()
        answer = decoder.answer((path.absolute(), name, options, wants_pixels))
        _idle.append(decoder)
    if isinstance(answer, PairError):
        raise PairError(f"{name} {answer}")
    return answer


def pixels_in(path: Path, name: str, options: ReadOptions) -> int:
    """From the header, which must be within the limit."""
    return cast(int, _ask(path, name, options, wants_pixels=False))


def read(path: Path, name: str, options: ReadOptions) -> Picture:
    return cast(Picture, _ask(path, name, options, wants_pixels=True))
