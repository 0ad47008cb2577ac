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
from halofuse.cli.listing import STANDARD_INPUT, Rules
from halofuse.cli.outputs import descriptor_of
from halofuse.cli.pairing import Pair
from halofuse.cli.perceptual import Lpips
from halofuse.cli.readers.picture import ReadOptions
from halofuse.cli.reconcile import Choices
from halofuse.cli.results import Comparison, Result
from halofuse.cli.scoring import Scorer
from halofuse.cli.text import counted, first_few
from halofuse.cli.workers import in_order, usable_cores


def rules_of(request: Namespace) -> Rules:
    return Rules(request.prefer, request.exclude, request.suffix, request.masks, request.pair)


def recipe_of(request: Namespace, default: str = "paper") -> Recipe:
    convention = CONVENTIONS[request.like or default]
    return Recipe(
        replace(convention, measures_range=False) if request.data_range else convention,
        request.channels or convention.channels,
        request.crop,
        request.common_size,
        request.side_by_side,
        request.masks and (request.mask_mode or "hide"),
        request.lpips,
        request.color,
        request.data_range,
    )


def _is_pipe(path: Path) -> bool:
    """Or a descriptor, such as /dev/stdin, which a decoder's process would not share."""
    is_descriptor = descriptor_of(path) is not None and not path.is_dir()
    return path == STANDARD_INPUT or is_descriptor or path.is_fifo()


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
        for names, note in comparison.notes():
            self.console.say("note", f"{prefix}{names}: {note}")
        if passed_over:
            files = f"{counted(len(passed_over), 'file')} of other kinds"
            self.console.say("note", f"{prefix}passed over {files}: {first_few(passed_over)}")


@contextmanager
def started(
    request: Namespace,
    recipe: Recipe,
    console: Console,
    pairs: int,
    inputs: Sequence[Path | None],
    maps: Mapping[Pair, Path],
) -> Iterator[Run]:
    """Of the `inputs`, which were named in the command, any may be a pipe."""
    jobs = min(pairs, request.jobs or usable_cores())
    readers.prepare(jobs)
    lpips = Lpips(recipe.network, recipe) if recipe.network else None
    options = ReadOptions(
        request.max_pixels,
        request.frame,
        request.layer,
        request.channel_axis,
        request.volume,
        request.ignore_orientation,
        recipe.convention.unturned,
    )
    choices = Choices(
        request.data_range,
        request.alpha,
        recipe.channels,
        colour=request.color or recipe.convention.colour,
        # The tools that take colours as stored read no EXR, and so do not settle this.
        colour_of_light={"linear": "stored", "srgb": "srgb"}.get(request.exr, request.color),
        needs_black=lpips is not None,
    )
    with ExitStack() as resources:
        named = filter(None, dict.fromkeys(inputs))
        copies = {path: _copied(path, resources) for path in named if _is_pipe(path)}
        scorer = Scorer(recipe, options, choices, lpips, maps, copies)
        yield Run(scorer, jobs, console)
