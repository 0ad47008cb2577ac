"""What `compare` and `table` share: from the flags to a stream of results, with its messages."""

from __future__ import annotations

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from halofuse.cli import readers
from halofuse.cli.console import Console
from halofuse.cli.conventions import CONVENTIONS, Recipe
from halofuse.cli.errors import UsageError, reason
from halofuse.cli.pairing import STANDARD_INPUT, Pair, Rules
from halofuse.cli.perceptual import Lpips
from halofuse.cli.readers.picture import ReadOptions
from halofuse.cli.reconcile import Choices
from halofuse.cli.results import Comparison, Result
from halofuse.cli.scoring import Scorer
from halofuse.cli.text import counted, first_few
from halofuse.cli.workers import in_order, usable_cores


def rules_of(request: Namespace) -> Rules:
    return Rules(request.prefer, request.exclude, request.suffix, request.masks)


def recipe_of(request: Namespace, default: str = "paper") -> Recipe:
    convention = CONVENTIONS[request.like or default]
    return Recipe(
        replace(convention, measures_range=False) if request.data_range else convention,
        request.channels or convention.channels,
        request.crop,
        request.common_size,
        request.side_by_side,
        request.masks is not None,
        request.lpips,
    )


def _copied(pipe: Path, resources: ExitStack) -> Path:
    """A pipe can be read only once and in order, while decoders seek and the report reads again."""
    copy = Path(resources.enter_context(tempfile.TemporaryDirectory()), "input")
    try:
        if pipe == STANDARD_INPUT:
            source = sys.stdin.buffer
        else:
            source = resources.enter_context(pipe.open("rb"))
        with copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    except OSError as error:
        raise UsageError(f"cannot read {pipe}: {reason(error)}") from None
    return copy


@dataclass(frozen=True)
class Run:
    scorer: Scorer
    jobs: int
    console: Console

    def results(self, pairs: Sequence[tuple[str, Pair]]) -> Generator[Result, None, None]:
        """In order. Each pair comes after the words that start its messages."""
        with (
            self.console.progress(len(pairs)) as advance,
            closing(in_order(self.scorer.score, (pair for _, pair in pairs), self.jobs)) as stream,
        ):
            for (prefix, pair), result in zip(pairs, stream, strict=True):
                advance()
                if error := result.error or result.map_error:
                    self.console.say("error", f"{prefix}{pair.name}: {error}")
                yield result

    def say_notes(self, comparison: Comparison, passed_over: list[str], prefix: str = "") -> None:
        for note, names in comparison.notes().items():
            self.console.say("note", f"{prefix}{first_few(names)}: {note}")
        if passed_over:
            files = f"{counted(len(passed_over), 'file')} of other kinds"
            self.console.say("note", f"{prefix}passed over {files}: {first_few(passed_over)}")


@contextmanager
def started(
    request: Namespace,
    recipe: Recipe,
    console: Console,
    inputs: Sequence[Path | None],
    maps: Mapping[Pair, Path],
) -> Iterator[Run]:
    """Of the `inputs`, which were named in the command, any may be a pipe."""
    lpips = Lpips(recipe.network, recipe) if recipe.network else None
    options = ReadOptions(
        request.max_pixels, request.frame, request.layer, request.channel_axis, request.ignore_exif
    )
    choices = Choices(request.data_range, request.alpha, recipe.channels, request.exr)
    with ExitStack() as resources, readers.configured(options):
        named = filter(None, dict.fromkeys(inputs))
        copies = {p: _copied(p, resources) for p in named if p == STANDARD_INPUT or p.is_fifo()}
        scorer = Scorer(recipe, options, choices, lpips, maps, copies)
        yield Run(scorer, request.jobs or usable_cores(), console)
