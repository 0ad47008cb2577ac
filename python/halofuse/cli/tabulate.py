"""`halofuse table`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Sequence
from itertools import islice

from halofuse.cli import report, tables, typeset
from halofuse.cli.console import Console
from halofuse.cli.conventions import LPIPS, MS_SSIM, PSNR, SSIM
from halofuse.cli.errors import Status
from halofuse.cli.methods import Method, find_methods
from halofuse.cli.outputs import Documents, write_or_say
from halofuse.cli.ranking import Ranking
from halofuse.cli.results import Comparison
from halofuse.cli.run import recipe_of, rules_of, started
from halofuse.cli.splatting import results_files, results_paths
from halofuse.cli.text import encodable


def _document(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _as_json(ranking: Ranking) -> bytes:
    methods = ranking.methods.items()
    return tables.json_bytes(
        {"methods": [{"name": encodable(name), **tables.json_of(each)} for name, each in methods]}
    )


def _write_results(methods: Sequence[Method], ranking: Ranking, console: Console) -> bool:
    """Whether all that could be made were written."""
    is_written = True
    for path, content in results_files((m.runs, ranking.methods[m.name]) for m in methods):
        if content is None:
            console.say("error", f"{path} is not written, since some views have no score")
        else:
            is_written &= write_or_say(path, content, console)
    return is_written


def tabulate(request: Namespace, console: Console) -> Status:
    flags = ("markdown", "latex", "csv", "json", "report")
    documents = Documents({f"--{flag}": getattr(request, flag) for flag in flags})
    methods = find_methods(request.methods, request.truth, request.side_by_side, rules_of(request))
    recipe = recipe_of(request, "3dgs" if any(method.runs for method in methods) else "paper")
    others = results_paths([m.runs for m in methods], recipe) if request.write_results else []
    inputs = [path for method in methods for path in method.pairing.images]
    documents.check([("--write-results", path) for path in others], inputs)
    metrics = [PSNR, SSIM, *[MS_SSIM] * request.ms_ssim, *[LPIPS] * bool(recipe.network)]

    pairs = [(f"{m.name}: ", pair) for m in methods for pair in m.pairing.pairs]
    with started(request, recipe, console, len(pairs), [request.masks, request.truth], {}) as run:
        results = list(run.results(pairs))
        comparisons, rest = {}, iter(results)
        for method in methods:
            own = list(islice(rest, len(method.pairing.pairs)))
            comparison = Comparison(method.folder, method.truth, recipe, own, by_folder=True)
            comparisons[method.name] = comparison
            run.say_notes(comparison, method.pairing.passed_over, f"{method.name}: ")

        ranking = Ranking(recipe, comparisons, metrics)
        for line in () if documents.printed else typeset.markdown_lines(ranking):
            console.print(line)
        makers = {
            "--markdown": lambda: _document(typeset.markdown_lines(ranking)),
            "--latex": lambda: _document(typeset.latex_lines(ranking)),
            "--csv": lambda: typeset.as_csv(ranking),
            "--json": lambda: _as_json(ranking),
            "--report": lambda: report.of_ranking(ranking, run, request.worst),
        }
        is_written = not request.write_results or _write_results(methods, ranking, console)
        is_written &= documents.write(makers, console)
    return max(Status.OK if is_written else Status.NOT_WRITTEN, *(r.status for r in results))
