"""Time halofuse beside whichever of its peers are installed, and print Markdown tables."""

from __future__ import annotations

import argparse
import importlib
import json
import pkgutil
from pathlib import Path

import torch

from bench import suites
from bench.report import Report


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {names}; all by default")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--json", type=Path, help="also write the tables to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite {', '.join(sorted(unknown))}; there are {', '.join(names)}")

    torch.manual_seed(0)
    report = Report(arguments.device)
    for name in arguments.suites or names:
        suite = importlib.import_module(f"bench.suites.{name}")
        getattr(suite, f"on_{arguments.device}")(report)
    if arguments.json:
        arguments.json.write_text(json.dumps(report.as_dict(), indent=1))


main()
