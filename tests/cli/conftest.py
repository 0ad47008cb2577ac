import json
from typing import NamedTuple

import pytest

from halofuse.cli import main
from support.image_files import noisy, photograph, save


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    def pairs(self):
        return {record["name"]: record for record in self.json()["pairs"]}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*words):
        return Outcome(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def score(run):
    """The record of two files that must be scored."""

    def score(a, b, *flags):
        outcome = run("compare", a, b, "--json", *flags)
        assert outcome.status == 0, outcome.err
        (record,) = outcome.json()["pairs"]
        return record

    return score


@pytest.fixture
def same(score):
    """Whether two files are read as the same pixels."""
    return lambda a, b, *flags: score(a, b, *flags)["psnr"] == "Infinity"


@pytest.fixture
def refusal(run):
    """The message for two files that must not be scored."""

    def refusal(a, b, *flags):
        outcome = run("compare", a, b, "--json", *flags)
        assert outcome.status == 3, outcome.err
        (record,) = outcome.json()["pairs"]
        assert record["ssim"] is record["psnr"] is None
        assert record["error"] in outcome.err
        return record["error"]

    return refusal


@pytest.fixture
def folders():
    """Folders a and b, with three pairs of which 2.png is the worst and 10.png the best."""
    truth = photograph(170, 180)
    pairs = {
        name: (noisy(truth, sigma), truth)
        for name, sigma in (("1.png", 0.03), ("2.png", 0.1), ("10.png", 0.01))
    }
    for name, (x, y) in pairs.items():
        save(f"a/{name}", x)
        save(f"b/{name}", y)
    return pairs
