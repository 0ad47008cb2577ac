"""The flags."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import halofuse
from halofuse.cli.conventions import CONVENTIONS, METRICS, PSNR
from halofuse.cli.errors import UsageError
from halofuse.cli.results import Threshold

MAX_PIXELS = 128_000_000
STANDARD_OUTPUT = "-"

_STATUSES = """\
exit status: 0 all is well; 1 a score is under --fail-under; 2 the command could not start;
3 a pair could not be scored; 4 an output could not be written; 130 interrupted; 141 closed pipe"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _path(text: str) -> Path:
    """An unset shell variable must not stand for the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("expected a path; got nothing")
    return Path(os.path.expanduser(text))


def _output(text: str) -> Path | str:
    return STANDARD_OUTPUT if text in (STANDARD_OUTPUT, "/dev/stdout") else _path(text)


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number, written like 0.95; got {text!r}")


def _whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if (value := _number(text)) < least or not value.is_integer():
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}; got {text!r}")
        return int(value)

    return parse


def _whites(text: str) -> tuple[float, ...]:
    whites = tuple(map(_number, text.split(":")))
    if len(whites) > 2 or min(whites) <= 0:
        raise argparse.ArgumentTypeError(
            f"expected the value of white, such as 255, or A's and B's, as 4095:255; got {text!r}"
        )
    return whites


def _threshold(text: str) -> Threshold:
    name, _, value = text.rpartition("=")
    key = name.strip().lower().replace("-", "_") or "ssim"
    metric = next((m for m in METRICS if m.key == key.removeprefix("mean_")), None)
    if metric is None:
        raise argparse.ArgumentTypeError(
            f"expected ssim, ms-ssim or psnr, or one of them after mean-; got {name!r}"
        )
    least = _number(value)
    if metric != PSNR and least > 1:
        raise argparse.ArgumentTypeError(
            f"{metric.title} is at most 1; got {value.strip()}. For decibels, write psnr={least:g}"
        )
    return Threshold(metric, least, of_mean=key != metric.key)


def _extensions(text: str) -> list[str]:
    return ["." + word.strip().lstrip(".").lower() for word in text.split(",")]


def _add_scoring(add: Callable[..., object]) -> None:
    add("--like", choices=CONVENTIONS, default="paper", help="reproduce that tool's SSIM")
    add(
        "--fail-under",
        type=_threshold,
        action="append",
        default=[],
        metavar="[METRIC=]X",
        help="exit with 1 if any pair's SSIM is under X; also psnr=30, ms-ssim=0.99, "
        "mean-ssim=0.95 and so on; may be repeated",
    )
    add("-j", "--jobs", type=_whole_number(1), metavar="N", help="pairs at once (one a core)")


def _add_outputs(add: Callable[..., object]) -> None:
    for name in ("JSON", "CSV"):
        add(
            f"--{name.lower()}",
            type=_output,
            nargs="?",
            const=STANDARD_OUTPUT,
            metavar="FILE",
            help=f"write {name} to FILE, or print it in place of the table",
        )
    add("--map", type=_path, metavar="PATH", help="write heat maps to this folder, or one .png")
    add("--report", type=_output, metavar="FILE", help="write a self-contained HTML page")
    add("--worst", type=_whole_number(0), default=8, metavar="N", help="pairs that it shows (8)")


def _add_pairing(add: Callable[..., object]) -> None:
    add(
        "--prefer",
        type=_extensions,
        default=[],
        metavar="EXT[,EXT]",
        help="which file to take where a name has several, such as a.png and a.jpg",
    )
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave out files and folders with such a name or relative path; may be repeated",
    )


def _add_reading(add: Callable[..., object]) -> None:
    add(
        "--data-range",
        type=_whites,
        default=(),
        metavar="WHITE",
        help="the value of white, or A's and B's as 4095:255 (255, 65535 or 1, by type)",
    )
    add(
        "--alpha",
        choices=["white", "black", "ignore"],
        help="lay transparent images over this background, or drop their alpha",
    )
    add(
        "--channels",
        choices=["rgb", "luma", "all"],
        help="convert to RGB or to BT.601 luma, or score every stored channel, alpha too",
    )
    add("--exr", choices=["linear", "srgb"], help="score EXR as stored, or clipped and as sRGB")
    add("--layer", metavar="NAME", help="the layer or channel to take from EXR files")
    add("--frame", type=_whole_number(0), metavar="N", help="the frame or page to take, from 0")
    add("--channel-axis", choices=["first", "last"], help="where .npy arrays have their channels")
    add("--ignore-exif", action="store_true", help="do not turn images as their EXIF tags say")
    add(
        "--max-pixels",
        type=_whole_number(1),
        default=MAX_PIXELS,
        metavar="N",
        help=f"refuse larger images from their headers ({MAX_PIXELS:,})",
    )


def _parser() -> _Parser:
    parser = _Parser(prog="halofuse", description="Score images with SSIM, MS-SSIM and PSNR.")
    parser.add_argument("--version", action="version", version=f"halofuse {halofuse.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{compare,info}")

    about = "score two images, or two folders paired by relative name"
    compare = commands.add_parser(
        "compare",
        help=about,
        description=f"{about.capitalize()}.",
        usage="%(prog)s A B [options]",
        epilog=_STATUSES,
        allow_abbrev=False,
    )
    compare.add_argument("a", type=_path, metavar="A", help="an image or a folder, such as renders")
    compare.add_argument("b", type=_path, metavar="B", help="another, such as the ground truth")
    _add_scoring(compare.add_argument_group("scoring").add_argument)
    _add_outputs(compare.add_argument_group("outputs").add_argument)
    _add_pairing(compare.add_argument_group("pairing").add_argument)
    _add_reading(compare.add_argument_group("reading").add_argument)

    info = commands.add_parser("info", help="print the back ends, instruction set and versions")
    info.add_argument("--json", action="store_true", help="print them as JSON")
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    try:
        return _parser().parse_args(argv)
    except UsageError as error:
        # In `compare --json A B`, the first reading takes A for the file to write.
        bare = [f"{word}=-" if word in ("--json", "--csv") else word for word in argv]
        try:
            return _parser().parse_args(bare)
        except UsageError:
            raise error from None
