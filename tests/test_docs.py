"""The manual's snippets run, its signatures are the real ones, and its links lead somewhere."""

import functools
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import halofuse
from support.docstrings import assert_example_holds, example_of, for_this_torch

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]

# What a reader is assumed to have.
PRELUDE = """
import torch
render, target = torch.rand(1, 3, 64, 64, requires_grad=True), torch.rand(1, 3, 64, 64)
"""


def is_program(block):
    """The other blocks list signatures."""
    return not all(line.startswith(("halofuse.", " ")) for line in block.splitlines())


def blocks(page, programs):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [block for block in found if is_program(block) == programs]


@pytest.mark.large
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, True)], ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text(for_this_torch("\n".join([PRELUDE, *blocks(page, True)])), "utf-8")
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 600}
    done = subprocess.run([sys.executable, script], check=False, **options)
    assert done.returncode == 0, done.stderr


SIGNATURES = [
    text
    for page in PAGES
    for block in blocks(page, False)
    for text in re.split(r"\n(?=\S)", re.sub(r"#.*", "", block).strip())
]


@pytest.mark.parametrize("text", SIGNATURES, ids=lambda text: text.split("(")[0])
def test_signatures_are_the_real_ones(text):
    name, parameters = text.split("(", 1)
    actual = inspect.signature(functools.reduce(getattr, name.split(".")[1:], halofuse)).parameters
    namespace = {}
    exec(f"def stated({parameters.strip()}: pass", namespace)
    stated = list(inspect.signature(namespace["stated"]).parameters.values())
    real = [parameter.replace(annotation=parameter.empty) for parameter in actual.values()]
    if stated[-1].kind is inspect.Parameter.VAR_KEYWORD:  # It stands for the rest.
        assert set(stated[:-1]) <= set(real)
    else:
        assert stated == real


CALLABLES = {
    f"{module.__name__}.{name}": value
    for module in (halofuse, halofuse.nn, halofuse.distributed, halofuse.optim)
    for name in module.__all__
    # Only `explain` makes an Explanation, and its example shows one.
    if callable(value := getattr(module, name)) and value is not halofuse.Explanation
}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_docstring_has_an_example_that_holds(name):
    if name.startswith("halofuse.distributed"):  # tests/distributed/ runs these, on two ranks.
        assert example_of(CALLABLES[name]).examples
    else:
        assert_example_holds(CALLABLES[name])


# The keywords of `explain` are those of the function that it calls.
@pytest.mark.parametrize("name", sorted({*CALLABLES} - {"halofuse.explain"}))
def test_every_option_is_spelled_out(name):
    value = CALLABLES[name]
    for function in (value, getattr(value, "forward", value)):
        kinds = {p.kind for p in inspect.signature(function).parameters.values()}
        assert not kinds & {inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL}


@pytest.mark.parametrize("module", ["", ".nn", ".optim", ".distributed", ".compat"])
def test_the_index_has_every_public_name(module):
    index = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = importlib.import_module(f"halofuse{module}").__all__
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", index)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors(linked), f"{path}#{anchor}"
