"""Two folders to pairs."""

import os
import sys
import unicodedata
from pathlib import Path

import pytest

from support.image_files import photograph, save

RGB = photograph()


def lay_out(*names):
    for name in names:
        save(name, RGB)


def paired(outcome):
    return [(r["a"], r["b"]) for r in outcome.json()["pairs"] if r["error"] is None]


def test_names_pair_whatever_their_extensions(run):
    lay_out("a/x.PNG", "b/x.bmp", "a/été 1.v2.png", "b/été 1.v2.TIF", "a/s/t/x.png", "b/s/t/x.npy")
    outcome = run("compare", "a/", "b", "--json")
    assert outcome.status == 0
    assert paired(outcome) == [
        ("a/s/t/x.png", "b/s/t/x.npy"),
        ("a/x.PNG", "b/x.bmp"),
        ("a/été 1.v2.png", "b/été 1.v2.TIF"),
    ]


def test_composed_and_decomposed_accents_pair(run):
    lay_out("a/ü/café.png", unicodedata.normalize("NFD", "b/ü/café.png"))
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, list(outcome.pairs())) == (0, ["ü/café.png"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("extension", ["png", "tif", "exr", "jpg", "npy"])
def test_names_that_are_not_utf8(run, extension):
    content = save(f"x.{extension}", (RGB / 255).astype("f4") if extension == "exr" else RGB)
    name = os.fsdecode(b"caf\xe9.") + extension
    for side in "ab":
        save(f"{side}/{name}", content.read_bytes())
    flags = ["--csv", "out.csv", "--report", "out.html", "--map", "maps"]
    outcome = run("compare", "a", "b", "--json", *flags)
    shown = rf"caf\xe9.{extension}"
    assert outcome.pairs()[shown]["ssim"] == 1
    assert shown in run("compare", "a", "b").out
    assert shown in Path("out.csv").read_text("utf-8")
    assert shown in Path("out.html").read_text("utf-8")
    assert os.listdir(b"maps") == [b"caf\xe9.png"]


def test_stray_files(run):
    lay_out(
        "a/x.png", "b/x.png", "a/.ipynb_checkpoints/x.png", "a/__MACOSX/x.png", "a/e.png/.x.png"
    )
    for name in ("a/.DS_Store", "a/._x.png", "b/Thumbs.db", "b/transforms.json", "a/x.txt"):
        save(name, b"stray")
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, list(outcome.pairs())) == (0, ["x.png"])
    assert "passed over 2 files of other kinds: a/x.txt, b/transforms.json" in outcome.err


def test_a_view_in_a_format_that_is_not_read_does_not_drop_out_of_the_mean(run):
    lay_out("a/1.png", "b/1.png")
    for name in ("b/1.dng", "a/2.tga", "b/2.HEIC"):
        save(name, b"pixels")
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, list(outcome.pairs())) == (3, ["1.png", "2.tga"])
    assert "a/2.tga is in no format read here" in outcome.err
    assert run("compare", "a", "b", "--exclude", "2.*").status == 0


def test_faults_are_named_and_the_rest_are_scored(run, folders):
    lay_out("a/only a.png", "b/only b.png", "a/size.png", "a/corrupt.png")
    save("b/size.png", RGB[1:])
    save("b/corrupt.png", Path("a/corrupt.png").read_bytes()[:500])
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, outcome.json()["scored"], outcome.json()["not_scored"]) == (3, 3, 4)
    assert "error: only a.png: no partner in b\n" in outcome.err
    assert "error: only b.png: no partner in a\n" in outcome.err
    assert "error: size.png: sizes differ: a/size.png is 56x40, b/size.png 56x39;" in outcome.err
    assert "error: corrupt.png: b/corrupt.png is a corrupt" in outcome.err


def test_a_missing_partner_points_at_a_near_miss(run):
    lay_out("a/Frame_007.png", "b/frame_7.png", "a/x.png")
    save("b/x.heic", b"")
    records = run("compare", "a", "b", "--json").pairs()
    assert "it has frame_7.png, whose name differs" in records["Frame_007.png"]["error"]
    assert "it has x.heic, which is no format read here" in records["x.png"]["error"]


def test_a_suffix(run):
    lay_out("a/baby_SwinIR.png", "a/s/1x4_SwinIR.png", "a/_SwinIR.png", "a/plain.png")
    lay_out("b/baby.png", "b/s/1_HR.png", "b/_SwinIR.png", "b/plain.png")
    assert "--suffix=_SwinIR would pair it with baby.png" in run("compare", "a", "b").err
    flags = ["--suffix", "_SwinIR", "--suffix", "x4_SwinIR", "--suffix", "_HR"]
    outcome = run("compare", "a", "b", "--json", *flags)
    assert outcome.status == 0
    assert paired(outcome) == [
        ("a/_SwinIR.png", "b/_SwinIR.png"),
        ("a/baby_SwinIR.png", "b/baby.png"),
        ("a/plain.png", "b/plain.png"),
        ("a/s/1x4_SwinIR.png", "b/s/1_HR.png"),
    ]
    lay_out("a/baby.png")
    assert "have the same name" in run("compare", "a", "b", *flags).err


def test_several_suffixed_results_share_a_truth(run):
    lay_out("a/x_ours.png", "a/x_base.png", "b/x.png")
    outcome = run(
        "compare", "a", "b", "--json", "--suffix=_ours", "--suffix=_base", "--map", "maps"
    )
    assert paired(outcome) == [("a/x_base.png", "b/x.png"), ("a/x_ours.png", "b/x.png")]
    assert sorted(os.listdir("maps")) == ["x_base.png", "x_ours.png"]


@pytest.mark.parametrize("source", ["a", "a/*"])
def test_many_results_against_one_file(run, source):
    lay_out("a/1.png", "a/s/2.png", "a/truth.png")
    outcome = run("compare", source, "a/truth.png", "--json", "--map", "maps")
    assert paired(outcome) == [("a/1.png", "a/truth.png"), ("a/s/2.png", "a/truth.png")]
    assert paired(run("compare", "a/truth.png", source, "--json"))[0] == ("a/truth.png", "a/1.png")
    assert Path("maps/s/2.png").exists()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("out/*_fake_B.png", "out/*_real_B.png"),
        ("out/pred_*.png", "out/gt_*.jpg"),
        ("out/*_pred.png", "out/*.png"),
        ("out/*.png", "out/gt_*.png"),
        ("out/*/pred.png", "out/*/truth/gt.png"),
        ("*[a].png", "b (1)/*.png"),
    ],
)
def test_patterns(run, a, b):
    expected = [(a.replace("*", star), b.replace("*", star)) for star in ("2", "10", "é.v2")]
    lay_out(*(name for pair in expected for name in pair), "out/2_real_A.bmp")
    save("out/._2_fake_B.png", b"")
    outcome = run("compare", a, b, "--json")
    assert (outcome.status, paired(outcome)) == (0, expected)


def test_a_pattern_beside_a_folder_and_for_masks(run):
    lay_out("out/pred_1.png", "out/pred_2.bmp", "out/pred_3.png", "b/1.png", "b/2.png", "b/4.png")
    save("out/mask_1.npy", RGB[..., 0] > 99)
    records = run("compare", "out/pred_*", "b", "--masks", "out/mask_*.npy", "--json").pairs()
    assert {name: record["error"] for name, record in records.items()} == {
        "4.png": "no partner in out/pred_*",
        "pred_1.png": None,
        "pred_2.bmp": "no mask in out/mask_*.npy",
        "pred_3.png": "no partner in b",
    }
    assert "would pass for inputs" in run("compare", "out/pred_*", "b", "--map", "out").err


@pytest.mark.posix
def test_a_name_with_a_star_is_no_pattern(run):
    lay_out("*.png", "x.png")
    assert paired(run("compare", "*.png", "x.png", "--json")) == [("*.png", "x.png")]


@pytest.mark.posix
@pytest.mark.parametrize(
    "words",
    [
        "out/ out/ --suffix _fake_B",
        "out link",
        "out/../out out",
        "out/*.png link/*.png",
        "out out/*",
    ],
)
def test_a_file_is_never_paired_with_itself(run, words):
    lay_out("out/1_fake_B.png", "out/1_real_B.png")
    os.symlink("out", "link")
    outcome = run("compare", *words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert "never paired with itself; tell the two sides apart with patterns" in outcome.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hold these to be one file")
def test_case_is_ignored_where_it_leaves_no_doubt(run):
    lay_out("a/Room/IMG_1.png", "b/room/img_1.JPG", "a/xy.png", "a/XY.png", "b/Xy.png")
    lay_out("a/z.png", "a/Z.png", "b/z.png", "b/Z.png")
    outcome = run("compare", "a", "b", "--json", "--by-folder")
    assert paired(outcome) == [
        ("a/Room/IMG_1.png", "b/room/img_1.JPG"),
        ("a/Z.png", "b/Z.png"),
        ("a/z.png", "b/z.png"),
    ]
    assert "it has Xy.png, whose name differs" in outcome.pairs()["xy.png"]["error"]
    assert {folder["name"] for folder in outcome.json()["folders"]} == {"room", "."}


def test_pairing_by_order(run):
    lay_out("a/s/00000.png", "a/s/00001.png", "b/s/DSC_08.jpg", "b/s/DSC_16.jpg")
    lay_out("a/t/00000.png", "b/t/x.png", "b/t/y.png")
    outcome = run("compare", "a", "b", "--pair", "order", "--json")
    expected = [("a/s/00000.png", "b/s/DSC_08.jpg"), ("a/s/00001.png", "b/s/DSC_16.jpg")]
    assert (outcome.status, paired(outcome)) == (3, expected)
    assert "t/x.png: cannot be paired by order: a has 1 and b 2 in t" in outcome.err


def test_an_order_that_is_in_doubt(run):
    lay_out("a/0.png", "a/1.png", "b/r_2.png", "b/r_10.png")
    outcome = run("compare", "a", "b", "--pair", "order")
    assert (outcome.status, "--pair numbers puts 2 before 10" in outcome.err) == (2, True)
    for order, first in {"numbers": "b/r_2.png", "text": "b/r_10.png"}.items():
        assert paired(run("compare", "a", "b", "--pair", order, "--json"))[0] == ("a/0.png", first)


def test_a_name_with_two_extensions(run):
    lay_out("a/x.png", "a/x.jpg", "b/x.png")
    outcome = run("compare", "a", "b", "--json")
    assert outcome.status == 3
    assert "a/x.jpg and a/x.png have the same name; choose with --prefer jpg or png" in outcome.err
    assert paired(run("compare", "a", "b", "--json", "--prefer", "exr,.JPG")) == [
        ("a/x.jpg", "b/x.png")
    ]

    lay_out("b/x.JPG")
    outcome = run("compare", "a", "b", "--json", "--map", "maps")
    assert paired(outcome) == [("a/x.jpg", "b/x.JPG"), ("a/x.png", "b/x.png")]
    assert sorted(os.listdir("maps")) == ["x.jpg.png", "x.png.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hold these to be one file")
@pytest.mark.parametrize("twin", ["é.PNG", unicodedata.normalize("NFD", "é.png")])
def test_twins_that_no_flag_can_tell_apart(run, twin):
    lay_out("a/é.png", f"a/{twin}", "b/é.png", f"b/{twin}")
    outcome = run("compare", "a", "b")
    assert outcome.status == 3
    assert "rename one" in outcome.err


def test_exclude(run):
    lay_out("a/x.png", "b/x.png", "a/s/x_depth.png", "b/normals/x.png", "a/s/t/y.png")
    flags = ["--exclude", "*_depth.*", "--exclude", "normals/", "--exclude", "s/t"]
    outcome = run("compare", "a", "b", "--json", *flags)
    assert (outcome.status, list(outcome.pairs())) == (0, ["x.png"])


@pytest.mark.posix
def test_links(run):
    lay_out("store/x.png", "a/s/x.png", "a/y.png", "b/z.png")
    links = {"b/s": "../store", "b/y.png": "../store/x.png", "a/z.png": "gone.png"}
    for link, target in {**links, "a/s/loop": "..", "a/up": "..", "store/self": "."}.items():
        os.symlink(target, link)
    outcome = run("compare", "a", "b", "--json")
    assert list(outcome.pairs()) == ["s/x.png", "y.png", "z.png"]
    assert paired(outcome) == [("a/s/x.png", "b/s/x.png"), ("a/y.png", "b/y.png")]
    assert "a/z.png is a broken link to gone.png" in outcome.err


def test_one_folder_within_the_other(run):
    lay_out("a/x.png", "a/truth/x.png")
    outcome = run("compare", "a", "a/truth", "--json")
    assert (outcome.status, paired(outcome)) == (0, [("a/x.png", "a/truth/x.png")])


@pytest.mark.posix
def test_a_pipe_is_not_waited_for(run):
    lay_out("a/x.png", "a/y.png", "b/y.png")
    os.mkfifo("b/x.png")
    assert "b/x.png is not a regular file" in run("compare", "a", "b").err


def test_a_folder_that_cannot_be_listed_is_reported(run, monkeypatch):
    lay_out("a/x.png", "b/x.png", "a/locked/y.png")
    iterdir = Path.iterdir

    def guarded(path):  # Permissions would not stop root.
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", guarded)
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, outcome.json()["scored"]) == (3, 1)
    assert "cannot list a/locked: Permission denied" in outcome.err


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("a", "gone", "gone: No such file"),
        ("a", "a/x.png", "never paired with itself"),
        ("a/*.jpg", "a/*.png", "a/*.jpg holds no images"),
        ("gone/*.png", "a", "gone: No such file"),
        ("a/*_*.png", "a", "a pattern has just one *"),
        ("a", "empty", "empty holds no images"),
        ("empty", "empty", "empty holds no images"),
        ("a", "", "expected a path"),
        ("a", "clips", "clips holds no images; x.mp4 is a video"),
        ("clips/x.mp4", "a", "clips/x.mp4 is a video"),
    ],
)
def test_nothing_to_compare(run, a, b, message):
    lay_out("a/x.png")
    save("empty/.DS_Store", b"")
    save("clips/x.mp4", b"")
    outcome = run("compare", a, b)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
