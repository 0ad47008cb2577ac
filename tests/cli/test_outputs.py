"""CSV, heat maps, and the safety of every file that is written."""

import csv
import io
import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import reference
from support.image_files import as_batch, noisy, photograph, save


def every_file():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_csv_has_what_json_has(run, folders):
    save("a/alone.png", photograph())
    save("a/1.png", folders["1.png"][1])
    outcome = run("compare", "a", "b", "--csv", "--json", "deep/er/out.json")
    records = json.loads(Path("deep/er/out.json").read_text())["pairs"]
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    assert [row["name"] for row in rows] == ["1.png", "2.png", "10.png", "alone.png"]
    for row, record in zip(rows[:3], records, strict=False):
        assert all(float(row[key]) == float(record[key]) for key in ("ssim", "ms_ssim", "psnr"))
        assert (row["width"], row["error"], row["convention"]) == ("180", "", "paper")
    assert (rows[3]["ssim"], rows[3]["error"]) == ("", "no partner in b")


def test_a_bare_flag_may_come_before_the_paths(run, folders):
    expected = run("compare", "a", "b", "--json")
    assert run("compare", "--json", "a", "b") == expected
    assert run("compare", "a", "--json", "b") == expected


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_names_stay_text_in_csv(run, delimiter):
    names = ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "'x", 'a,"b"', "x\n=1", "007", "é"]
    for name in names:
        save(f"=a/{name}.png", photograph())
        save(f"b/{name}.png", photograph() if name != "007" else b"")
    text = run("compare", "=a", "b", "--csv").out
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    assert len(rows) == len(text.splitlines()) == len(names) + 1
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]
    if delimiter == ",":
        escaped = [name.replace("\t", r"\x09").replace("\n", r"\x0a") + ".png" for name in names]
        assert {row[0].removeprefix("'") for row in rows[1:]} == set(escaped)


def test_names_cannot_steer_the_terminal(run):
    name = "x\x1b[2J\n\u202e.png"
    for path in (f"a/{name}", f"b/{name}", f"a/alone{name}"):
        save(path, photograph())
    outcome = run("compare", "a", "b")
    for text in (outcome.out, outcome.err):
        assert r"x\x1b[2J\x0a\u202e.png" in text
        assert "\x1b" not in text
    assert name in run("compare", "a", "b", "--json").pairs()


@pytest.mark.parametrize(("like", "padding"), [("paper", "reflect"), ("3dgs", "zeros")])
def test_a_heat_map_holds_the_ssim_map(score, like, padding):
    y = photograph()
    x = y.copy()
    x[20:, 30:] = noisy(y, 0.2)[20:, 30:]
    score(save("x.png", x), save("y.png", y), "--map", "map.png", "--like", like)
    expected = reference.ssim(
        as_batch(x), as_batch(y), data_range=255, padding=padding, reduction="none"
    )
    with Image.open("map.png") as image:
        indices, brightness = np.asarray(image), np.asarray(image.convert("L"))
    places = (1 - expected[0].mean(0)).clamp(0, 1).sqrt().numpy()
    np.testing.assert_allclose(indices, 255 * places, atol=0.6)
    assert brightness[:14].max() < 20 < 100 < brightness[25:-5, 35:-5].min()


def test_maps_mirror_the_folders(run, folders):
    save("a/s/x.jpg", photograph())
    save("b/s/x.png", photograph())
    save("a/alone.png", photograph())
    run("compare", "a", "b", "--map", "maps")
    written = {path.as_posix() for path in Path("maps").rglob("*")}
    assert written == {"maps/1.png", "maps/2.png", "maps/10.png", "maps/s", "maps/s/x.png"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a b --map a", "is within a"),
        ("a b --map link-to-b/maps", "is within b"),
        ("a b --map one.png", "--map takes a folder"),
        ("a b --map notes.txt", "not a writable folder"),
        ("a b --map linked", "would overwrite the input b/2.png"),
        ("a/1.png b/1.png --map b", "would overwrite the input b/1.png"),
        ("a/1.png b/1.png --map a/../a/1.png", "would overwrite the input a/1.png"),
        ("a/1.png b/1.png --map map.jpg", "a .png"),
        ("a b --csv hard-link.csv", "would overwrite the input a/1.png"),
        ("--json a/1.png a/2.png a/10.png", "is an image's name"),
        ("a b --json out --report ./out", "would overwrite what --json writes"),
        ("a b --report a", "a is a folder"),
        ("a b --report notes.txt/out.html", "not a writable folder"),
        ("a b --json --csv", "cannot both be printed"),
    ],
)
@pytest.mark.posix
def test_outputs_that_are_refused_before_any_work(run, folders, words, message):
    save("notes.txt", b"mine")
    os.symlink("b", "link-to-b")
    os.link("a/1.png", "hard-link.csv")
    os.mkdir("linked")
    os.symlink("../b/2.png", "linked/1.png")
    before = every_file()
    outcome = run("compare", *words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert every_file() == before


@pytest.mark.parametrize("flag", ["--json", "--csv", "--report", "--map"])
@pytest.mark.parametrize(
    ("fault", "status"), [(OSError(28, "No space left on device"), 4), (KeyboardInterrupt(), 130)]
)
def test_a_write_that_fails_leaves_the_old_file(run, folders, monkeypatch, flag, fault, status):
    old = save("old.png" if flag == "--map" else "old", b"yesterday's")
    before = every_file()

    def fail(_):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    outcome = run("compare", "a/1.png", "b/1.png", flag, old)
    assert outcome.status == status
    assert (f"cannot write {old}: No space" if status == 4 else "interrupted") in outcome.err
    assert every_file() == before


@pytest.mark.posix
def test_an_output_keeps_its_link_and_its_mode(run, folders):
    save("real.json", b"").chmod(0o640)
    os.symlink("real.json", "link.json")
    assert run("compare", "a", "b", "--json", "link.json").status == 0
    assert Path("link.json").is_symlink()
    assert json.loads(Path("real.json").read_text())["scored"] == 3
    assert stat.S_IMODE(Path("real.json").stat().st_mode) == 0o640


@pytest.mark.posix
def test_a_named_pipe_is_written_to_and_not_replaced(run, folders):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert run("compare", "a", "b", "--json", "pipe").status == 0
        assert json.load(reader)["scored"] == 3
    assert Path("pipe").is_fifo()
