"""The command as a process: its imports, streams, signals, threads and flags."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import redirect_stderr, redirect_stdout
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import halofuse
from halofuse.cli import main
from halofuse.cli.workers import Budget, in_order
from support.image_files import photograph, png_bytes, save

COMMAND = [sys.executable, "-m", "halofuse"]


# With a second thread, decoders are started as they are where there is no fork.
SPAWNING = """import sys, threading
from halofuse.cli import main
threading.Thread(target=threading.Event().wait, daemon=True).start()
sys.exit(main())"""


def with_stand_in(module, statement, *words, launcher=("-m", "halofuse")):
    """Run the command where importing that module runs that statement."""
    folder = save(f"stand-ins/{module}.py", f"import os, signal, sys; {statement}".encode()).parent
    search = os.pathsep.join(filter(None, [str(folder.resolve()), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, *launcher, *words],
        env=os.environ | {"PYTHONPATH": search},
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=hear_ctrl_c if os.name == "posix" else None,
    )


def hear_ctrl_c():
    """A background job inherits a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_compare_does_not_import_torch(folders):
    outputs = ["--json", "--csv", "out.csv", "--map", "maps", "--report", "out.html"]
    modules = imported_by("-m", "halofuse", "compare", "a", "b", "--like", "torchmetrics", *outputs)
    assert "halofuse.cli.report" in modules
    assert "torch" not in modules


@pytest.mark.skipif(sys.platform == "darwin", reason="only torch can say whether Metal runs")
def test_info_imports_neither_torch_nor_the_imaging_libraries():
    assert not imported_by("-m", "halofuse", "info") & {"torch", "PIL", "imagecodecs"}


def test_the_library_does_not_import_the_command_line():
    assert not imported_by("-c", "import halofuse") & {"halofuse.cli", "PIL", "imagecodecs", "tqdm"}


def test_the_console_script():
    try:
        scripts = metadata.distribution("halofuse").entry_points
    except metadata.PackageNotFoundError:
        pytest.skip("halofuse is not installed")
    assert scripts["halofuse"].load() is main


def test_info(run):
    found = halofuse.backends()
    text = run("info").out
    for fact in (halofuse.__version__, np.__version__, found.cuda.detail, found.metal.detail):
        assert fact in text
    assert f"Instruction set  {found.instruction_set} " in text
    document = run("info", "--json").json()
    assert document["cuda"]["available"] == found.cuda.available
    assert document["instruction_sets"] == list(found.instruction_sets)
    assert document["versions"]["torch"] == metadata.version("torch")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "required"),
        ("compare a", "required: B"),
        ("compare a b c", "unrecognized arguments: c"),
        ("compare a b --side-by-side", "takes only A"),
        ("compare a b --crop -1", "a whole number from 0"),
        ("compare a b --like matlab", "invalid choice"),
        ("compare a b --fail-under 0,95", "written like 0.95"),
        ("compare a b --fail-under nan", "written like 0.95"),
        ("compare a b --fail-under 30", "write psnr=30"),
        ("compare a b --fail-under lpips=0.1", "expected ssim, ms-ssim or psnr"),
        ("compare a b --data-range 0:1", "the value of white"),
        ("compare a b --data-range 1..-1", "black and white, as -1..1"),
        ("compare a b --data-range 0...5", "black and white, as -1..1"),
        ("compare a b --mask-mode dtu", "needs --masks"),
        ("compare a1 a2 b1 b2", "a pattern needs quotes"),
        ("compare a b --jobs 0", "a whole number from 1"),
        ("compare a b --frame 1.5", "a whole number from 0"),
    ],
)
def test_bad_flags(run, words, message):
    outcome = run(*words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_bug_is_not_taken_for_a_low_score(run, folders, monkeypatch):
    monkeypatch.setattr(halofuse, "psnr", lambda *_, **__: 1 / 0)
    outcome = run("compare", "a", "b")
    assert outcome.status == 70
    assert "ZeroDivisionError" in outcome.err


def test_a_bug_in_one_pair_leaves_the_others_their_results(run, folders, monkeypatch):
    psnr = halofuse.psnr
    monkeypatch.setattr(
        halofuse, "psnr", lambda x, y, **k: psnr(x, y, **k) if x.size > 9 else 1 / 0
    )
    for side in "ab":
        save(f"{side}/0.png", photograph(1, 1))
    outcome = run("compare", "a", "b", "--json")
    assert (outcome.status, outcome.json()["scored"]) == (70, 3)


def test_flags_may_stand_between_the_paths(run, folders):
    assert run("compare", "a", "-j", 1, "b", "--csv") == run("compare", "a", "b", "--csv")


@pytest.mark.parametrize(
    "words", ["compare a b", "compare a b --json", "table a --truth b", "info"]
)
def test_standard_output_may_be_redirected_in_python(run, folders, words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        assert main(words.split()) == 0
    assert out.getvalue() == run(*words.split()).out


@pytest.mark.parametrize("name", ["-", pytest.param("/dev/stdin", marks=pytest.mark.posix)])
def test_input_from_a_pipe(score, folders, name):
    content = save("x.npy", folders["1.png"][0]).read_bytes()
    command = [*COMMAND, "compare", name, "b/1.png", "--json", "--report", "out.html"]
    (record,) = json.loads(subprocess.check_output(command, input=content))["pairs"]
    assert (record["a"], record["ssim"]) == (name, score("a/1.png", "b/1.png")["ssim"])
    assert Path("out.html").read_text("utf-8").count("<img") == 3


@pytest.mark.posix
def test_standard_error_as_an_output_keeps_the_log_behind_it(folders):
    with open(save("log", b"earlier\n"), "ab") as log:
        command = [*COMMAND, "compare", "a", "b", "--json", "/dev/stderr"]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, check=True)
        log.write(b"later")
    first, *document, last = Path("log").read_text().splitlines()
    assert (first, json.loads("".join(document))["scored"], last) == ("earlier", 3, "later")


@pytest.mark.parametrize(
    ("flags", "status"),
    [([], 141), (["--json"], 141), (["--json", "out.json"], 141), (["--fail-under", "1"], 1)],
)
def test_a_closed_pipe(folders, flags, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "compare", "a", "b", *flags]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert done.returncode == status
    assert all(line.startswith("fail: ") for line in done.stderr.splitlines())
    if "out.json" in flags:
        assert json.loads(Path("out.json").read_text())["scored"] == 3


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_standard_output_on_a_full_disk(folders):
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "compare", "a", "b", "--csv"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 4
    assert done.stderr == "error: cannot write to standard output: No space left on device\n"


def test_a_terminal_that_lacks_the_names_letters():
    path = save("日本é.png", photograph())
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    command = [*COMMAND, "compare", path, path]
    assert b"\\u65e5\\u672c\xe9.png" in subprocess.check_output(command, env=environment)
    assert "日本é.png".encode() in subprocess.check_output([*command, "--csv"], env=environment)


@pytest.mark.posix
def test_ctrl_c():
    first = save("a/0.png", photograph(400, 360))
    for index in range(1, 2000):
        os.link(first, f"a/{index}.png")
    save("b.png", first.read_bytes())
    save("out.json", b"yesterday's")
    with subprocess.Popen(
        [*COMMAND, "compare", "a", "b.png", "--json", "out.json", "--map", "maps", "--jobs", "2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=hear_ctrl_c,  # noqa: PLW1509
    ) as process:
        next(line for line in process.stdout if "0.png" in line)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, "error: interrupted\n")
    assert Path("out.json").read_bytes() == b"yesterday's"
    maps = list(Path("maps").iterdir())
    assert len(maps) < 2000
    assert len({path.read_bytes() for path in maps}) == 1
    assert {path.suffix for path in maps} == {".png"}


@pytest.mark.posix
@pytest.mark.parametrize(
    "launcher", [["-m", "halofuse"], ["-Bmhalofuse"], ["bin/halofuse"], ["program.py"]]
)
def test_ctrl_c_during_the_first_imports(launcher):
    for script in ("bin/halofuse", "program.py"):
        save(script, b"from halofuse.cli import main; main()")
    done = with_stand_in("numpy", "signal.raise_signal(signal.SIGINT)", "info", launcher=launcher)
    if launcher == ["program.py"]:  # Somebody else's program keeps Python's own answer.
        assert done.stderr.endswith("KeyboardInterrupt\n")
    else:
        assert (done.returncode, done.stderr) == (130, "error: interrupted\n")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_decoder_that_crashes_costs_one_pair(run, folders, jobs):
    expected = run("compare", "a", "b", "--json").pairs()
    for name in ("a/0.pgm", "b/0.pgm", "a/3.pgm", "b/3.pgm"):
        save(name, b"P2 2 1 255 7 9\n")
    done = with_stand_in("netpbmfile", "os.abort()", "compare", "a", "b", "--json", f"-j{jobs}")
    records = {record["name"]: record for record in json.loads(done.stdout)["pairs"]}
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 2)
    for name in ("0.pgm", "3.pgm"):
        assert f"a/{name} crashed its decoder" in records.pop(name)["error"]
    assert records == expected


def test_without_imagecodecs():
    rgb, deep = photograph(), photograph() * np.uint16(257)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    modes = ("RGB", "RGBA", "L", "LA", "1", "P")
    for mode in modes:
        image = Image.fromarray(rgb).convert(mode)
        save(f"a/{mode}.png", image, icc_profile=srgb)
        save(f"b/{mode}.bmp", image.convert("RGB"))
    for name, content in {"deep": png_bytes(deep), "short": png_bytes(rgb, (56, 41))}.items():
        for side in "ab":
            save(f"{side}/{name}.png", content)
    # Python runs this at its start, and then finds no such package.
    hiding = "sys.modules['imagecodecs'] = None"
    done = with_stand_in("sitecustomize", hiding, "compare", "a", "b", "--json")
    records = {record["name"]: record for record in json.loads(done.stdout)["pairs"]}
    assert {records[f"{mode}.png"]["psnr"] for mode in modes} == {"Infinity"}
    assert "needs the package imagecodecs; pip install" in records["deep.png"]["error"]
    assert "it ends early" in records["short.png"]["error"]


def test_a_folder_of_results_supplies_no_modules(folders):
    save("pickle.py", b"raise SystemExit('imported from the current folder')")
    save("bin/script.py", SPAWNING.encode())
    command = [sys.executable, "bin/script.py", "compare", "a", "b", "--json"]
    assert json.loads(subprocess.check_output(command))["scored"] == 3


@pytest.mark.posix
def test_standard_input_that_is_a_file(folders):
    with open("a/1.png", "rb") as file:
        command = [*COMMAND, "compare", "/dev/stdin", "a/1.png", "--json"]
        assert json.loads(subprocess.check_output(command, stdin=file))["mean"]["ssim"] == 1


def test_a_terminal_gets_a_progress_bar(folders):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(terminal, (24, 80))
    output = subprocess.check_output([*COMMAND, "compare", "a", "b", "--json"], stderr=terminal)
    assert b"0/3" in os.read(screen, 4096)
    assert json.loads(output)["scored"] == 3
    os.close(screen)
    os.close(terminal)


def test_the_results_do_not_depend_on_the_jobs(run, folders):
    assert run("compare", "a", "b", "--csv", "-j", 1) == run("compare", "a", "b", "--csv", "-j", 5)


def test_work_is_parallel_in_order_and_only_a_little_ahead():
    together, taken = threading.Barrier(3, timeout=60), []

    def work(item):
        if item < 3:
            together.wait()
        return -item

    items = (taken.append(item) or item for item in range(100))
    for index, outcome in enumerate(in_order(work, items, 3)):
        assert outcome == -index
        assert len(taken) <= index + 12
    assert index == 99


def test_the_budget_bounds_what_is_held():
    budget, held = Budget(10), []

    def work(share):
        with budget.share(share):
            held.append(share)
            time.sleep(0.002)
            seen = list(held)
            held.remove(share)
        return seen

    snapshots = list(in_order(work, [3, 4, 25, 3, 3, 6, 1] * 10, 8))
    assert all(sum(seen) <= 10 or seen == [25] for seen in snapshots)
