"""`halofuse compare` beside the script that it replaces, as whole processes on a folder of PNGs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench import timing
from bench.report import Report, Row, peer
from halofuse.cli.workers import usable_cores

DISTINCT_PAIRS = 8
TIMED_PAIRS = 48
WORKERS = usable_cores()

# It has no MS-SSIM to compute, and takes scikit-image's default window, which is its faster one.
SCRIPT = """
import json, sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

def score(paths):
    x, y = (np.asarray(Image.open(path)) for path in paths)
    return structural_similarity(x, y, channel_axis=-1), peak_signal_noise_ratio(x, y)

if __name__ == "__main__":
    a, b = map(Path, sys.argv[1:3])
    with ProcessPoolExecutor(int(sys.argv[3])) as pool:
        scores = list(pool.map(score, [(path, b / path.name) for path in a.iterdir()]))
    print(json.dumps({"mean": dict(zip(("ssim", "psnr"), np.mean(scores, axis=0).tolist()))}))
"""

# A child starts with its parent's peak, so a small process stands between it and this large one.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _write_originals(folder: Path, data: Any) -> None:
    """Mosaics of photographs at their own scale, and renders of them: softer, with some noise."""
    photographs = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]
    random = np.random.default_rng(0)

    def tile() -> np.ndarray:
        photograph = photographs[random.integers(len(photographs))]
        top, left = random.integers(np.subtract(photograph.shape[:2], (270, 384)))
        return photograph[top : top + 270, left : left + 384]

    for index in range(DISTINCT_PAIRS):
        truth = np.vstack([np.hstack([tile() for _ in range(5)]) for _ in range(4)])
        soft = Image.fromarray(truth).resize((1280, 720)).resize((1920, 1080))
        render = (soft + random.normal(0, 1, truth.shape)).round().clip(0, 255).astype(np.uint8)
        for side, image in (("a", render), ("b", truth)):
            Image.fromarray(image).save(folder / f"{side}{index}.png")


def _folders(root: Path, pairs: int) -> list[str]:
    """Of hard links to the originals. Neither side caches, so each is decoded anew."""
    for side in "ab":
        (folder := root / str(pairs) / side).mkdir(parents=True)
        for index in range(pairs):
            os.link(root / f"{side}{index % DISTINCT_PAIRS}.png", folder / f"{index:04}.png")
    return [str(root / str(pairs) / side) for side in "ab"]


def _compare(folders: list[str], *flags: str) -> list[str]:
    return [sys.executable, "-m", "halofuse", "compare", *folders, f"--jobs={WORKERS}", *flags]


def _speed_rows(root: Path) -> Iterator[Row]:
    folders = _folders(root, TIMED_PAIRS)
    (root / "script.py").write_text(SCRIPT)
    commands = {
        "Pillow and scikit-image": [sys.executable, f"{root}/script.py", *folders, str(WORKERS)],
        "halofuse compare": _compare(folders, "--json", "--like=skimage"),
    }
    means = {}

    def run(name: str) -> None:
        means[name] = json.loads(subprocess.check_output(commands[name]))["mean"]

    times = timing.alternating_times({name: partial(run, name) for name in commands}, 3)
    theirs, ours = means.values()
    for metric, value in theirs.items():
        np.testing.assert_allclose(ours[metric], value, rtol=2e-6)
    for name, time in times.items():
        yield {
            "program": name,
            "scores": ", ".join(means[name]),
            "pairs a second": 1e6 * TIMED_PAIRS / time,
            "ratio": times["Pillow and scikit-image"] / time,
        }


def _memory_rows(root: Path) -> Iterator[Row]:
    for pairs in (100, 1000):
        command = _compare(_folders(root, pairs), f"--json={root}/scores.json")
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_OF_CHILD, *command]))
        in_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
        yield {"pairs": pairs, "peak resident memory, MiB": in_mib}


def on_cuda(_: Report) -> None:
    """The command line scores on the CPU."""


def on_cpu(report: Report) -> None:
    if data := peer("skimage.data"):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            _write_originals(root, data)
            size = np.mean([path.stat().st_size for path in root.iterdir()]) / 1e6
            setting = f"1080p PNGs of {size:.1f} MB, {WORKERS} workers"
            report.table(f"{TIMED_PAIRS} pairs of {setting}", _speed_rows(root))
            report.table(f"halofuse compare on {setting}", _memory_rows(root))
