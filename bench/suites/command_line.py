"""`halofuse compare` beside the script that it replaces, as whole processes on a folder of PNGs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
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
    for name, taken in times.items():
        yield {
            "program": name,
            "scores": ", ".join(means[name]),
            "pairs a second": 1e6 * TIMED_PAIRS / taken,
            "ratio": times["Pillow and scikit-image"] / taken,
        }


def _peak_memory(command: list[str], psutil: Any) -> int:
    """Of it and its decoders together. Where the system can tell, a shared page counts once."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # One of them has just ended.
                sizes = (each.memory_full_info() for each in (process, *process.children()))
                peak = max(peak, sum(getattr(size, "pss", size.rss) for size in sizes))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def _memory_rows(root: Path, psutil: Any) -> Iterator[Row]:
    for pairs in (100, 1000):
        command = _compare(_folders(root, pairs), f"--json={root}/scores.json")
        yield {"pairs": pairs, "peak memory, MiB": _peak_memory(command, psutil) / 2**20}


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
            if psutil := peer("psutil"):
                report.table(f"halofuse compare on {setting}", _memory_rows(root, psutil))
