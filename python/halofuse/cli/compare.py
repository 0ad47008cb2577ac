"""`halofuse compare`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import closing

from halofuse.cli import tables
from halofuse.cli.console import Console
from halofuse.cli.errors import Status
from halofuse.cli.outputs import Documents, map_paths
from halofuse.cli.pairing import pair_up, with_masks
from halofuse.cli.results import Comparison
from halofuse.cli.run import Run, recipe_of, rules_of, started


def _as_html(comparison: Comparison, run: Run, shown: int) -> bytes:
    from halofuse.cli import report  # Jinja and Pillow would delay every other run.

    return report.of_comparison(comparison, run, shown)


def compare(request: Namespace, console: Console) -> Status:
    # All the checks come first, so that a command that is refused has changed nothing.
    a, b, rules, recipe = request.a, request.b or request.a, rules_of(request), recipe_of(request)
    documents = Documents(
        {"--json": request.json, "--csv": request.csv, "--report": request.report}
    )
    pairing = with_masks(pair_up(a, request.b, rules), rules)
    maps = map_paths(request.map, a, b, pairing.pairs)
    documents.check([("--map", path) for path in maps.values()], pairing.images)
    is_only_printed = not (documents.files or maps or request.fail_under)

    def show(*lines: str) -> None:
        """Of the table, unless a document takes its place."""
        for line in () if documents.printed else lines:
            console.print(line)

    with started(request, recipe, console, len(pairing.pairs), [a, b, request.masks], maps) as run:
        show(*tables.heading(recipe))
        results = []
        with closing(run.results([("", pair) for pair in pairing.pairs])) as stream:
            for result in stream:
                results.append(result)
                if result.error is None:
                    show(tables.row(recipe.metrics, result.scores, result.pair.name))
                if is_only_printed and console.status:  # Nobody is left to receive the rest.
                    return console.status

        comparison = Comparison(a, b, recipe, results, request.fail_under, request.by_folder)
        show(*tables.mean_rows(comparison))
        run.say_notes(comparison, pairing.passed_over)
        shortfalls = list(comparison.shortfalls())
        for name, shortfall in shortfalls:
            console.say("fail", f"{name}: {shortfall}")
        makers = {
            "--json": lambda: tables.json_bytes(tables.json_of(comparison)),
            "--csv": lambda: tables.as_csv(comparison),
            "--report": lambda: _as_html(comparison, run, request.worst),
        }
        is_written = documents.write(makers, console)
    return max(
        Status.OK if is_written else Status.NOT_WRITTEN,
        Status.BELOW_THRESHOLD if shortfalls else Status.OK,
        *(result.status for result in results),
    )
