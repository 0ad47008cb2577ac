"""Pairs in parallel, in bounded memory. Decoders and kernels release the GIL, so threads do."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def usable_cores() -> int:
    """A cluster job may be held to a few of its machine's cores."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Budget:
    """Holds the sum of the shares in use to a total. A larger share than that runs alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._returned = threading.Condition()
        # Held while waiting, so that a stream of small shares cannot starve a large one.
        self._turn = threading.Lock()

    @contextmanager
    def share(self, wanted: int) -> Iterator[None]:
        amount = min(wanted, self._total)
        with self._turn, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify()


def in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], jobs: int
) -> Generator[Outcome, None, None]:
    """`map` on threads. Closing it, as Ctrl-C does, waits only for the items that have begun."""
    pool = ThreadPoolExecutor(jobs)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) == 4 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
