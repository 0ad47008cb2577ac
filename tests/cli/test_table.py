"""`halofuse table`: its numbers, its marks, its formats, and Gaussian splatting's folders."""

import csv
import html
import io
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import reference
from support.image_files import as_batch, noisy, photograph, save

TRUTH = photograph()
# The noise of each view. Pooled, "ours" has the higher PSNR; by scene, "base" has.
SIGMAS = {
    "ours": {"garden": [0.01, 0.02, 0.02], "room": [0.2]},
    "base": {"garden": [0.03, 0.03, 0.04], "room": [0.04]},
}


def scores(sigma, padding="valid"):
    x, y = as_batch(noisy(TRUTH, sigma)) / 255, as_batch(TRUTH) / 255
    psnr = -10 * (x - y).square().mean().log10()
    return np.array([psnr.item(), reference.ssim(x, y, padding=padding).item()])


def means(method, padding="valid"):
    """PSNR and SSIM by scene, and their mean under no name."""
    scenes = {
        scene: np.mean([scores(sigma, padding) for sigma in sigmas], axis=0)
        for scene, sigmas in SIGMAS[method].items()
    }
    return {**scenes, "": np.mean(list(scenes.values()), axis=0)}


def lay_out(renders="{method}/{scene}", truth="truth/{scene}"):
    for method, scenes in SIGMAS.items():
        for scene, sigmas in scenes.items():
            for view, sigma in enumerate(sigmas):
                for folder, image in ((renders, noisy(TRUTH, sigma)), (truth, TRUTH)):
                    save(f"{folder.format(method=method, scene=scene)}/{view:05}.png", image)


def lay_out_splatting(iteration=30000):
    run = f"{{method}}/{{scene}}/test/ours_{iteration}"
    lay_out(f"{run}/renders", f"{run}/gt")


def rows(outcome):
    return {(row["method"], row["scene"]): row for row in csv.DictReader(io.StringIO(outcome.out))}


def assert_means(outcome, padding):
    assert outcome.status == 0, outcome.err
    written = {key: [float(row["psnr"]), float(row["ssim"])] for key, row in rows(outcome).items()}
    expected = {(m, scene): value for m in SIGMAS for scene, value in means(m, padding).items()}
    assert written.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(written[key], value, rtol=3e-6)


def markdown_tables(text):
    blocks = (block.splitlines() for block in text.split("\n\n") if block.startswith("|"))
    return [
        [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in (head, *body)]
        for head, _, *body in blocks
    ]


def test_the_means_are_by_scene(run):
    lay_out()
    outcome = run("table", "ours", "--truth", "truth", "base", "--csv", "--json", "out.json")
    assert_means(outcome, "valid")
    best = [key for key, row in rows(outcome).items() if row["best"] == "psnr ssim"]
    assert best == [("ours", "garden"), ("base", "room"), ("base", "")]
    ours, _ = json.loads(Path("out.json").read_text("utf-8"))["methods"]
    assert (ours["name"], len(ours["pairs"]), len(ours["folders"])) == ("ours", 4, 2)
    assert ours["mean"]["psnr"] == pytest.approx(means("ours")[""][0])


def test_markdown_latex_and_html_mark_the_same_cells(run):
    lay_out()
    flags = ["--latex", "out.tex", "--report", "out.html", "--worst", 1]
    summary, psnr, _ = markdown_tables(run("table", "ours", "base", "--truth", "truth", *flags).out)
    ours, base = ({scene: f"{v[0]:.2f}" for scene, v in means(m).items()} for m in SIGMAS)
    assert summary[0] == ["Mean of 2 scenes", "PSNR ↑", "SSIM ↑"]
    assert summary[2] == ["base", f"**{base['']}**", f"**{means('base')[''][1]:.4f}**"]
    assert psnr == [
        ["PSNR ↑", "garden", "room", "Mean"],
        ["ours", f"**{ours['garden']}**", ours["room"], ours[""]],
        ["base", base["garden"], f"**{base['room']}**", f"**{base['']}**"],
    ]
    text = run("table", "ours", "base", "--truth", "truth", "--markdown").out
    marked = re.findall(r"\*\*(.*?)\*\*", text)
    page = Path("out.html").read_text("utf-8")
    assert re.findall(r"\\textbf\{(.*?)\}", Path("out.tex").read_text("utf-8")) == marked
    assert re.findall("<strong>(.*?)</strong>", page) == marked
    assert re.findall('<h3>(.*?)</h3>|alt="(.*?)"', page) == [
        ("room/00000", ""),
        *(("", label) for label in ("Truth", "ours", "base")),
    ]


def test_ties_share_the_mark_and_one_scene_needs_one_table(run):
    lay_out()
    words = ["A=ours/room", "B=base/room", "C=base/room", "--truth", "truth/room", "--ms-ssim"]
    ((heading, *body),) = markdown_tables(run("table", *words).out)
    assert heading == ["Mean of all views", "PSNR ↑", "SSIM ↑", "MS-SSIM ↑"]
    assert [(row[0], "**" in row[1], row[3]) for row in body] == [
        (name, name != "A", "n/a") for name in "ABC"
    ]


def test_a_method_cannot_win_by_leaving_views_out(run):
    lay_out()
    shutil.copytree("ours", "lazy", ignore=shutil.ignore_patterns("room", "00001.png"))
    save("base/garden/stray.png", TRUTH)
    outcome = run("table", "ours", "base", "lazy", "--truth", "truth")
    assert outcome.status == 3
    assert "error: lazy: room/00000.png: no partner in lazy" in outcome.err
    _, ours, base, lazy = markdown_tables(outcome.out)[1]
    assert (lazy[1][-1], lazy[2], lazy[3][-1]) == ("†", "n/a", "†")
    assert float(lazy[3][:-1]) > float(base[3].strip("*"))
    assert ours[1][:2] == base[3][:2] == "**"
    assert "† Some views have no score" in outcome.out


def test_names_stay_text(run):
    name = r"@[a](b)|*_c_*<i>&amp;$x^2$ 5% #{~}\ --`d_e`"
    for scene in (name, "plain"):
        for side in ("renders", "truth"):
            save(f"{side}/{scene}/0.png", TRUTH)
    flags = ["--latex", "o.tex", "--csv", "o.csv", "--report", "o.html"]
    tables = markdown_tables(run("table", f"{name}=renders", "--truth", "truth", *flags).out)
    in_markdown = r"@\[a\](b)\|\*\_c\_\*\<i\>\&amp;\$x\^2\$ 5% #\{\~\}\\ --\`d_e\`"
    assert tables[1][0][1] == tables[1][1][0] == in_markdown
    in_latex = (
        r"@{[}a{]}(b)\textbar{}{*}\_c\_{*}\textless{}i\textgreater{}\&amp;\$x\textasciicircum{}2\$ "
        r"5\% \#\{\textasciitilde{}\}\textbackslash{} {-}{-}\textasciigrave{}d\_e\textasciigrave{}"
    )
    assert Path("o.tex").read_text("utf-8").count(in_latex) == 5
    assert (
        list(csv.reader(io.StringIO(Path("o.csv").read_text("utf-8"))))[1][:2] == [f"'{name}"] * 2
    )
    page = Path("o.html").read_text("utf-8")
    assert f"<td>{html.escape(name)}</td>" in page
    assert name not in page


def test_methods_are_named_by_what_tells_them_apart(run):
    lay_out("runs/lr={method}/renders/{scene}")
    outcome = run(
        "table", "runs/lr=ours/renders", "runs/lr=base/renders/", "--truth", "truth", "--csv"
    )
    assert {method for method, _ in rows(outcome)} == {"lr=ours/renders", "lr=base/renders"}


@pytest.mark.parametrize(
    ("renders", "truth", "words"),
    [
        ("out/{scene}/{method}", "truth/{scene}", "out --truth truth"),
        ("out/{scene}/{method}", "out/{scene}/gt", "out --truth out/*/gt"),
        ("out/{scene}/{method}", "out/{scene}/gt", "out/*/ours out/*/base --truth out/*/gt"),
        ("out/{method}/{scene}", "out/gt/{scene}", "out --truth out/gt"),
        ("{scene}_{method}", "truth/{scene}", "ours=*_ours base=*_base --truth truth"),
    ],
)
def test_trees_in_either_order(run, renders, truth, words):
    lay_out(renders, truth)
    assert_means(run("table", *words.split(), "--csv"), "valid")


def test_a_method_that_lacks_a_scene_of_its_tree(run):
    lay_out("out/{scene}/{method}")
    shutil.rmtree("out/room/ours")
    outcome = run("table", "out", "--truth", "truth", "--csv")
    assert (outcome.status, rows(outcome)["ours", ""]["partial"]) == (3, "psnr ssim")


def test_a_tree_that_could_be_either(run):
    for folder in ("out/a/b", "out/b/a", "truth/a", "truth/b"):
        save(f"{folder}/0.png", TRUTH)
    assert "could be scene/method/ or method/scene/" in run("table", "out", "--truth", "truth").err


def test_splatting_models_by_scene_and_then_method(run):
    lay_out(*(f"out/{{scene}}/{{method}}/test/ours_1/{side}" for side in ("renders", "gt")))
    assert "give each method as 'out/*/METHOD'" in run("table", "out").err
    assert_means(run("table", "out/*/ours", "out/*/base", "--csv", "--write-results"), "zeros")
    assert Path("out/room/base/results.json").exists()


def test_iterations_are_never_averaged(run):
    lay_out_splatting()
    os.rename("ours/room/test/ours_30000", "ours/room/test/ours_7000")
    table = rows(run("table", "ours", "base", "--csv"))
    assert {m: row["partial"] for (m, scene), row in table.items() if not scene} == {
        "ours ours_7000": "psnr ssim",
        "ours ours_30000": "psnr ssim",
        "base": "",
    }
    garden = means("ours", "zeros")["garden"][0]
    assert float(table["ours ours_30000", ""]["psnr"]) == pytest.approx(garden)


def test_side_by_side_folders(run):
    for method, scenes in SIGMAS.items():
        for scene, sigmas in scenes.items():
            for view, sigma in enumerate(sigmas):
                path = f"{method}/{scene}/renders/val_step29999_{view:04}.png"
                save(path, np.hstack([TRUTH, noisy(TRUTH, sigma)]))
    assert_means(run("table", *SIGMAS, "--side-by-side", "--like", "gsplat", "--csv"), "reflect")


@pytest.mark.parametrize("words", ["ours base", "ours/garden ours/room base/room base/garden"])
def test_splatting_folders_are_read_directly(run, words):
    lay_out_splatting()
    save("ours/garden/train/ours_30000/renders/00000.png", TRUTH)
    assert_means(run("table", *words.split(), "--csv"), "zeros")


def test_splatting_folders_against_another_truth(run):
    lay_out("{method}/{scene}/test/ours_30000/renders")
    assert_means(run("table", *SIGMAS, "--truth", "truth", "--like", "paper", "--csv"), "valid")
    named = run("table", "A=ours/room", "B=base/room", "--truth", "truth/room", "--csv")
    assert {key: row["best"] for key, row in rows(named).items()} == {
        ("A", ""): "",
        ("B", ""): "psnr ssim",
    }


def test_a_scene_that_was_never_rendered_is_not_passed_over(run):
    lay_out_splatting()
    save("ours/stump/cfg_args", b"")
    assert "ours/stump has no test/*/renders" in run("table", "ours").err
    assert run("table", "ours", "--exclude", "stump").status == 0


def test_the_trainers_own_files(run):
    for iteration in (7000, 30000):
        lay_out_splatting(iteration)
    outcome = run("table", "ours", "--write-results", "--csv")
    assert [m for m, scene in rows(outcome) if not scene] == ["ours ours_7000", "ours ours_30000"]
    assert {m for m, _ in rows(run("table", "ours", "--exclude", "*_7000", "--csv"))} == {"ours"}

    results, per_view = (
        json.loads(Path("ours/garden", name).read_text("utf-8"))
        for name in ("results.json", "per_view.json")
    )
    assert list(results) == list(per_view) == ["ours_7000", "ours_30000"]
    psnr, ssim = means("ours", "zeros")["garden"]
    assert results["ours_30000"] == pytest.approx({"SSIM": ssim, "PSNR": psnr}, rel=3e-6)
    views = {f"{i:05}.png": scores(s, "zeros")[1] for i, s in enumerate(SIGMAS["ours"]["garden"])}
    assert per_view["ours_30000"]["SSIM"] == pytest.approx(views, rel=3e-6)


def test_a_bad_view_keeps_only_its_own_scenes_files_from_being_written(run):
    lay_out_splatting()
    save("ours/garden/test/ours_30000/renders/00001.png", b"")
    save("ours/garden/results.json", b"yesterday's")
    outcome = run("table", "ours", "--write-results")
    assert outcome.status == 3
    assert Path("ours/garden/results.json").read_bytes() == b"yesterday's"
    assert Path("ours/room/per_view.json").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ours", "give --truth"),
        ("gone --truth truth", "gone: No such file"),
        ("ours/room/00000.png --truth truth", "is not a folder"),
        ("A=ours A=base --truth truth", "two methods are named A"),
        ("ours --truth truth --side-by-side", "leave out --truth"),
        ("ours --truth truth --latex --csv", "cannot both be printed"),
        ("ours --truth truth --csv truth/room/00000.png", "would overwrite the input"),
        ("ours --truth truth --write-results", "needs an output folder"),
        ("model --write-results --like paper", "--like 3dgs and --lpips vgg only"),
        ("no-eval", "needs --eval"),
        ("ours truth --truth truth", "never paired with itself"),
    ],
)
def test_tables_that_cannot_start(run, words, message):
    lay_out()
    for side in ("renders", "gt"):
        save(f"model/test/ours_1/{side}/00000.png", TRUTH)
        os.makedirs(f"no-eval/test/ours_1/{side}")
    outcome = run("table", *words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
