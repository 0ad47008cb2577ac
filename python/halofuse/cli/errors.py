"""What can go wrong, and the exit status of each."""

from __future__ import annotations

from enum import IntEnum


class Status(IntEnum):
    OK = 0
    BELOW_THRESHOLD = 1
    USAGE = 2
    NOT_SCORED = 3
    NOT_WRITTEN = 4
    UNHEALTHY = 5
    BUG = 70
    INTERRUPTED = 130
    CLOSED_PIPE = 141

    def gravity(self) -> float:
        """Of several statuses the gravest is returned. A closed pipe hides no real failure."""
        return 0.5 if self is Status.CLOSED_PIPE else self.value


class UsageError(Exception):
    """The command cannot start."""


class NothingToPairError(UsageError):
    """One side has no images of its own."""


class PairError(Exception):
    """One pair cannot be scored. The message names the cause, and any flag that settles it."""


def reason(error: BaseException) -> str:
    """A library's message on one line, without the path that an OSError repeats."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def missing_package(error: ModuleNotFoundError) -> str:
    requirement = "'halofuse[nifti]'" if error.name == "nibabel" else error.name
    return f"needs the package {error.name}; pip install {requirement}"
