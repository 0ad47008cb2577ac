"""`halofuse compare`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from halofuse.cli import readers, report, tables
from halofuse.cli.arguments import STANDARD_OUTPUT
from halofuse.cli.console import Console
from halofuse.cli.conventions import CONVENTIONS
from halofuse.cli.errors import Status, UsageError, reason
from halofuse.cli.outputs import check_outputs, map_paths, write_whole
from halofuse.cli.pairing import Pair, pair_up
from halofuse.cli.readers.picture import ReadOptions
from halofuse.cli.reconcile import Choices
from halofuse.cli.results import Comparison, Result
from halofuse.cli.scoring import Scorer
from halofuse.cli.text import counted, first_few
from halofuse.cli.workers import in_order, usable_cores


def _scorer(request: Namespace, maps: Mapping[Pair, Path]) -> Scorer:
    convention = CONVENTIONS[request.like]
    return Scorer(
        replace(convention, measures_range=False) if request.data_range else convention,
        ReadOptions(
            request.max_pixels,
            request.frame,
            request.layer,
            request.channel_axis,
            request.ignore_exif,
        ),
        Choices(request.data_range, request.alpha, request.channels, request.exr),
        maps,
    )


class _Run:
    """All the checks come first, so that a command that is refused has changed nothing."""

    def __init__(self, request: Namespace, console: Console) -> None:
        self.request, self.console = request, console
        self.jobs = request.jobs or usable_cores()
        places = {"--json": request.json, "--csv": request.csv, "--report": request.report}
        self.files = {flag: place for flag, place in places.items() if isinstance(place, Path)}
        self.printed = [flag for flag, place in places.items() if place == STANDARD_OUTPUT]
        if len(self.printed) > 1:
            raise UsageError(f"{' and '.join(self.printed)} cannot both be printed; name a file")

        self.pairing = pair_up(request.a, request.b, request.prefer, request.exclude)
        maps = map_paths(request.map, request.a, request.b, self.pairing.pairs)
        check_outputs(self.files, list(maps.values()), self.pairing)
        self.scorer = _scorer(request, maps)

    def show(self, line: str) -> None:
        """A line of the table, unless a document takes its place."""
        if not self.printed:
            self.console.print(line)

    def score(self, pairs: Sequence[Pair]) -> list[Result] | None:
        """None if nobody is left to receive the results."""
        for line in tables.heading(self.scorer.convention):
            self.show(line)
        is_only_printed = not (self.files or self.scorer.maps or self.request.fail_under)
        results = []
        with (
            self.console.progress(len(pairs)) as advance,
            closing(in_order(self.scorer.score, pairs, self.jobs)) as stream,
        ):
            for result in stream:
                results.append(result)
                advance()
                if result.error is None:
                    self.show(tables.row(result.scores, result.pair.name))
                if error := result.error or result.map_error:
                    self.console.say("error", f"{result.pair.name}: {error}")
                if is_only_printed and self.console.status:
                    return None
        return results

    def summarise(self, comparison: Comparison) -> bool:
        """Whether every threshold is met."""
        if len(comparison.results) > 1:
            self.show(tables.mean_row(comparison))
        for note, names in comparison.notes().items():
            self.console.say("note", f"{first_few(names)}: {note}")
        if others := self.pairing.passed_over:
            files = counted(len(others), "file")
            self.console.say("note", f"passed over {files} of other kinds: {first_few(others)}")
        shortfalls = list(comparison.shortfalls())
        for name, shortfall in shortfalls:
            self.console.say("fail", f"{name}: {shortfall}")
        return not shortfalls

    def write(self, comparison: Comparison) -> bool:
        """Whether every file was written."""
        documents: dict[str, Callable[[Comparison], bytes]] = {
            "--json": tables.as_json,
            "--csv": tables.as_csv,
            "--report": lambda c: report.as_html(c, self.scorer, self.request.worst, self.jobs),
        }
        is_written = all(result.map_error is None for result in comparison.results)
        for flag, path in self.files.items():
            try:
                write_whole(path, documents[flag](comparison))
            except OSError as error:
                self.console.say("error", f"cannot write {path}: {reason(error)}")
                is_written = False
        for flag in self.printed:
            self.console.write(documents[flag](comparison))
        return is_written


def compare(request: Namespace, console: Console) -> Status:
    run = _Run(request, console)
    with readers.configured(run.scorer.read_options):
        results = run.score(run.pairing.pairs)
        if results is None:
            return console.status
        convention = run.scorer.convention
        comparison = Comparison(request.a, request.b, convention, results, request.fail_under)
        has_passed = run.summarise(comparison)
        if not run.write(comparison):
            return Status.NOT_WRITTEN
    if len(comparison.scored()) < len(results):
        return Status.NOT_SCORED
    return Status.OK if has_passed else Status.BELOW_THRESHOLD
