import runpy
import sys
from pathlib import Path

import pytest


@pytest.mark.large
def test_the_digits_example_learns_and_plots(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib")
    script, plot = Path(__file__).parents[2] / "examples/active_row_digits.py", tmp_path / "a.png"
    monkeypatch.setattr(sys, "argv", [script.name, "--epochs=2", "--seeds=1", f"--output={plot}"])
    runpy.run_path(str(script), run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:-2]]
    assert len(rows) == 12
    assert all(float(row[-1].rstrip("%")) > 50 for row in rows)
    assert plot.read_bytes().startswith(b"\x89PNG")
