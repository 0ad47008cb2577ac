"""The flags."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import halofuse
from halofuse.cli.conventions import CONVENTIONS, LPIPS_LEAST_SIDES, METRICS, PSNR, Range
from halofuse.cli.errors import UsageError
from halofuse.cli.pairing import ORDERS
from halofuse.cli.results import Threshold
from halofuse.cli.text import first_few

MAX_PIXELS = 128_000_000
STANDARD_OUTPUT = "-"
_PRINTABLE = {"--markdown": "Markdown", "--latex": "LaTeX", "--json": "JSON", "--csv": "CSV"}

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


def _ranges(text: str) -> tuple[Range, ...]:
    ends = [[*map(_number, reversed(each.split("..")))] for each in text.split(":")]
    if len(ends) > 2 or "..." in text or any(len(e) > 2 or e[0] <= [*e, 0][1] for e in ends):
        raise argparse.ArgumentTypeError(
            f"expected the value of white, such as 255; black and white, as -1..1; or A's and B's, "
            f"as 4095:255; got {text!r}"
        )
    return tuple(Range(*each) for each in ends)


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
    add("--like", choices=CONVENTIONS, help="reproduce that tool's scores")
    add("--lpips", choices=LPIPS_LEAST_SIDES, help="add LPIPS; needs halofuse[lpips]")
    add("-j", "--jobs", type=_whole_number(1), metavar="N", help="pairs at once (one a core)")


def _add_summary(add: Callable[..., object]) -> None:
    add(
        "--by-folder",
        action="store_true",
        help="give each first-level folder a mean, and make the overall mean the mean of those",
    )
    add(
        "--fail-under",
        type=_threshold,
        action="append",
        default=[],
        metavar="[METRIC=]X",
        help="exit with 1 if any pair's SSIM is under X; also psnr=30, ms-ssim=0.99, "
        "mean-ssim=0.95 and so on; may be repeated",
    )


def _add_framing(add: Callable[..., object]) -> None:
    add("--crop", type=_whole_number(0), default=0, metavar="N", help="leave out N at each edge")
    add("--common-size", action="store_true", help="cut both to the top left part that they share")
    add(
        "--masks",
        type=_path,
        metavar="PATH",
        help="a folder or a pattern of masks paired by name, or one for all",
    )
    add(
        "--mask-mode",
        choices=["hide", "multiply", "dtu"],
        help="leave out what is black in the mask (the default), make it black in both images, or "
        "make it white and leave it out of PSNR, as on the DTU benchmark",
    )
    add(
        "--side-by-side",
        action="store_true",
        help="each file has the truth on its left and the render on its right, as from gsplat",
    )


def _add_outputs(add: Callable[..., object], *flags: str) -> None:
    for flag in flags:
        add(
            flag,
            type=_output,
            nargs="?",
            const=STANDARD_OUTPUT,
            metavar="FILE",
            help=f"write {_PRINTABLE[flag]} to FILE, or print it in place of the table",
        )
    add("--report", type=_output, metavar="FILE", help="write a self-contained HTML page")
    add("--worst", type=_whole_number(0), default=8, metavar="N", help="views that it shows (8)")


def _add_pairing(add: Callable[..., object]) -> None:
    add(
        "--pair",
        choices=["name", "order", *ORDERS],
        default="name",
        help="by name (the default), or in sorted order; where 2 and 10 leave that in doubt, as "
        "numbers or as text",
    )
    add(
        "--prefer",
        type=_extensions,
        default=[],
        metavar="EXT[,EXT]",
        help="which file to take where a name has several, such as a.png and a.jpg",
    )
    add(
        "--suffix",
        action="append",
        default=[],
        metavar="TEXT",
        help="ignore this at the end of a name, as _SwinIR in baby_SwinIR.png; may be repeated",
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
        type=_ranges,
        default=(),
        metavar="[BLACK..]WHITE",
        help="the value of white (255, 65535 or 1, by type); with a black, as -1..1, a window to "
        "clip to; or A's and B's, as 4095:255",
    )
    add(
        "--color",
        choices=["stored", "srgb"],
        help="compare values as they are, whatever the files' colour tags, or convert to sRGB",
    )
    add(
        "--alpha",
        choices=["white", "black", "ignore"],
        help="lay transparent images over this background, or drop their alpha",
    )
    add(
        "--channels",
        choices=["rgb", "luma", "y", "all"],
        help="convert to RGB, to BT.601 luma or to its studio-range Y, or score every stored "
        "channel, alpha too",
    )
    add("--exr", choices=["linear", "srgb"], help="--color stored or srgb, for EXR and .hdr")
    add("--layer", metavar="NAME", help="the layer or channel to take from EXR files")
    add("--frame", type=_whole_number(0), metavar="N", help="the frame or page to take, from 0")
    add("--channel-axis", choices=["first", "last"], help="where .npy arrays have their channels")
    add("--volume", action="store_true", help="score TIFF stacks and 3-D .npy arrays as volumes")
    add(
        "--ignore-orientation",
        "--ignore-exif",
        action="store_true",
        help="take pixels in the order stored, whatever EXIF tags or NIfTI affines say",
    )
    add(
        "--max-pixels",
        type=_whole_number(1),
        default=MAX_PIXELS,
        metavar="N",
        help=f"refuse larger images from their headers ({MAX_PIXELS:,})",
    )


def _scoring_command(commands: Any, name: str, about: str, usage: str) -> dict[str, Any]:
    """With the flags that both have. Returns each group's `add_argument`, by title."""
    command = commands.add_parser(
        name,
        help=about,
        description=f"{about[0].upper()}{about[1:]}.",
        usage=f"%(prog)s {usage} [options]",
        epilog=_STATUSES,
        allow_abbrev=False,
    )
    titles = ("inputs", "scoring", "outputs", "pixels to score", "pairing", "reading")
    add = {title: command.add_argument_group(title).add_argument for title in titles}
    _add_scoring(add["scoring"])
    _add_framing(add["pixels to score"])
    _add_pairing(add["pairing"])
    _add_reading(add["reading"])
    return add


def _add_compare(commands: Any) -> None:
    about = "score two images, or two folders or patterns paired by name"
    add = _scoring_command(commands, "compare", about, "A B")
    add["inputs"](
        "a",
        type=_path,
        metavar="A",
        help="an image, a folder, a quoted pattern with one *, or - for standard input",
    )
    add["inputs"]("b", type=_path, nargs="?", metavar="B", help="another, such as the ground truth")
    _add_summary(add["scoring"])
    _add_outputs(add["outputs"], "--json", "--csv")
    add["outputs"]("--map", type=_path, metavar="PATH", help="write heat maps here, or to one .png")


def _add_table(commands: Any) -> None:
    about = "score several methods by scene, and mark the best"
    add = _scoring_command(commands, "table", about, "METHOD... [--truth FOLDER]")
    add["inputs"](
        "methods",
        nargs="+",
        metavar="METHOD",
        help="FOLDER or NAME=FOLDER: images, in a folder for each scene; a quoted pattern, as "
        "'out/*/ours'; one tree of every method; or the output of 3D Gaussian Splatting",
    )
    add["inputs"]("--truth", type=_path, metavar="FOLDER", help="laid out like the methods")
    _add_outputs(add["outputs"], *_PRINTABLE)
    add["outputs"]("--ms-ssim", action="store_true", help="show MS-SSIM too")
    add["outputs"](
        "--write-results",
        action="store_true",
        help="write results.json and per_view.json, as 3D Gaussian Splatting's metrics.py does",
    )


def _parser() -> _Parser:
    about = "Score images with SSIM, MS-SSIM, PSNR and LPIPS."
    parser = _Parser(prog="halofuse", description=about)
    parser.add_argument("--version", action="version", version=f"halofuse {halofuse.__version__}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="{compare,table,info,doctor}"
    )
    _add_compare(commands)
    _add_table(commands)
    info = commands.add_parser("info", help="print the back ends, instruction set and versions")
    info.add_argument("--json", action="store_true", help="print them as JSON")
    about = "check each operator on each back end, and print a report to paste into a bug"
    commands.add_parser("doctor", help=about, description=about)
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    request, rest = parser.parse_known_args(argv)
    # argparse leaves over the optional paths that come after a flag.
    while rest and (rest[0] == "-" or not rest[0].startswith("-")):
        if request.command == "table":
            request.methods.append(rest.pop(0))
        elif request.command == "compare" and request.b is None and rest[0]:
            request.b = _path(rest.pop(0))
        else:
            break
    if rest:
        hint = "; a pattern needs quotes" * (not any(word.startswith("-") for word in rest))
        parser.error(f"unrecognized arguments: {first_few(rest)}{hint}")
    if getattr(request, "mask_mode", None) and not request.masks:
        parser.error("--mask-mode needs --masks")
    if request.command == "compare" and (request.b is None) != request.side_by_side:
        problem = "--side-by-side takes only A" if request.b else "this argument is required: B"
        raise UsageError(f"{problem} (see halofuse compare --help)")
    return request


def parse(argv: Sequence[str]) -> argparse.Namespace:
    argv = list(argv)
    while "--data-range" in argv[:-1]:  # Apart from its flag, -1..1 would be taken for another.
        at = argv.index("--data-range")
        argv[at : at + 2] = ["=".join(argv[at : at + 2])]
    try:
        return _parse(argv)
    except UsageError as error:
        # In `compare --json A B`, the first reading takes A for the file to write.
        try:
            return _parse([f"{word}=-" if word in _PRINTABLE else word for word in argv])
        except UsageError:
            raise error from None
