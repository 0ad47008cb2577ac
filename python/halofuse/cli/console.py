"""Results on standard output; messages and the progress bar on standard error."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TextIO

from halofuse.cli.errors import Status, reason
from halofuse.cli.text import printable


class Console:
    """A stream that fails does not raise, so that any files can still be written."""

    def __init__(self) -> None:
        self.status = Status.OK
        self._out, self._err = sys.stdout, sys.stderr
        self._bar: Any = None

    def print(self, line: str = "") -> None:
        self._send(self._out, printable(line) + "\n")

    def write(self, document: bytes) -> None:
        self._send(self._out, document)

    def say(self, kind: str, message: str) -> None:
        self._send(self._err, printable(f"{kind}: {message}") + "\n")

    @contextmanager
    def progress(self, pairs: int) -> Iterator[Callable[[], object]]:
        """Yield the function that counts a pair."""
        if pairs == 1 or self._err is None or not self._err.isatty():
            yield lambda: None
            return
        from tqdm import tqdm

        self._bar = tqdm(total=pairs, unit=" pairs", leave=False, dynamic_ncols=True)
        try:
            yield self._bar.update
        finally:
            self._bar.close()
            self._bar = None

    def _send(self, stream: TextIO | None, content: str | bytes) -> None:
        if stream is None:
            return
        try:
            with nullcontext() if self._bar is None else self._bar.external_write_mode():
                if isinstance(content, str):
                    encoding = getattr(stream, "encoding", None) or "utf-8"
                    stream.write(content.encode(encoding, "backslashreplace").decode(encoding))
                elif not hasattr(stream, "buffer"):  # as a StringIO or a notebook's output
                    stream.write(content.decode())
                else:
                    stream.flush()
                    # Unbuffered, as under `python -u`, one call may take only a part.
                    rest = memoryview(content)
                    while rest:
                        rest = rest[stream.buffer.write(rest) :]
                stream.flush()
        except OSError as error:
            self._abandon(stream, error)

    def _abandon(self, stream: TextIO, error: OSError) -> None:
        # What is still buffered would fail again when the interpreter exits.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is not self._out:
            return
        if error.errno == (errno.EINVAL if os.name == "nt" else errno.EPIPE):
            self.status = Status.CLOSED_PIPE
        else:
            self.status = Status.NOT_WRITTEN
            self.say("error", f"cannot write to standard output: {reason(error)}")
