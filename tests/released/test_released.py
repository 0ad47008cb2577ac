"""Programs written for a release keep working, and what they stored still opens."""

import functools
import importlib
import json
import pickle
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse.optim import ActiveRowAdamW
from released import record

pytestmark = pytest.mark.parametrize(
    "release",
    sorted(path.parent for path in Path(__file__).parent.glob("*/schemas.txt")),
    ids=lambda folder: folder.name,
)


def expected(release):
    return torch.load(release / "expected.pt", weights_only=True)


# CHANGELOG.md gives the upgrade step of each.
NEW_DEFAULTS = {"exact_input_grad": "True"}


def accepts_every_call_of(now, before):
    """Positions and the other defaults stay, and whatever is new can be left out."""
    before = [[*p[:2], NEW_DEFAULTS[p[0]]] if p[0] in NEW_DEFAULTS else p for p in before]
    before = [p for p in before if p[0] != "ssim_options"]  # They may be spelled out.
    positional = [p for p in before if p[1].startswith("POSITIONAL")]
    added = [p for p in now if p not in before]
    return (
        now[: len(positional)] == positional
        and all(p in now for p in before)
        and all(len(p) == 3 or p[1].startswith("VAR_") for p in added)
    )


def test_public_signatures(release):
    changed = []
    recorded = json.loads((release / "signatures.json").read_text())
    if ["keywords", "VAR_KEYWORD"] in (conv := recorded["halofuse.nn:Conv2d"]):  # for torch's own
        conv[:] = record.parameters_of(torch.nn.Conv2d) + [p for p in conv if len(p) == 3]
    for path, before in recorded.items():
        module, names = path.split(":")
        value = functools.reduce(getattr, names.split("."), importlib.import_module(module))
        if before is not None and not accepts_every_call_of(record.parameters_of(value), before):
            changed.append(path)
    assert changed == []


def test_a_schema_gains_only_last_arguments_that_have_defaults(release):
    for line in (release / "schemas.txt").read_text().splitlines():
        before = torch._C.parse_schema(line)
        now = getattr(torch.ops.halofuse, before.name.removeprefix("halofuse::")).default._schema
        for old, new in zip(before.arguments, now.arguments, strict=False):
            assert (new.name, new.real_type) == (old.name, old.real_type)
            assert not old.has_default_value() or new.default_value == old.default_value
        assert len(now.arguments) >= len(before.arguments)
        assert len(now.returns) >= len(before.returns)
        assert all(new.has_default_value() for new in now.arguments[len(before.arguments) :])


def test_training_resumes_from_a_checkpoint(release):
    state, model = torch.load(release / "state.pt", weights_only=True), record.Model()
    optimiser = ActiveRowAdamW(model.parameters())
    model.load_state_dict(state["model"])
    optimiser.load_state_dict(state["optimiser"])
    record.train(model, optimiser)
    assert_close(model.state_dict(), expected(release)["trained"], rtol=0, atol=2e-5)


def test_a_whole_pickled_model(release):
    stored = torch.load(release / "whole.pt", weights_only=False)
    model = stored["model"]
    assert type(stored["backends"]) is halofuse.Backends
    assert model.others == [halofuse.gaussian_blur, halofuse.conv2d, halofuse.ssim_from_moments]
    assert_close(model(record.images()), expected(release)["output"])

    optimiser = ActiveRowAdamW(model.parameters())
    optimiser.load_state_dict(torch.load(release / "state.pt", weights_only=True)["optimiser"])
    record.train(model, optimiser)
    assert_close(model.state_dict(), expected(release)["trained"], rtol=0, atol=2e-5)


def test_active_rows_keep_the_name_that_safe_loading_allows(release):
    name = f"{halofuse.ActiveRows.__module__}\n{halofuse.ActiveRows.__name__}"
    assert name.encode() in (release / "whole.pt").read_bytes()


def test_new_pickles_name_nothing_private(release):
    stored = torch.load(release / "whole.pt", weights_only=False)
    private = set(re.findall(rb"halofuse\._[\w.]+", pickle.dumps(stored, protocol=2)))
    assert private == {halofuse.ActiveRows.__module__.encode()}


def test_an_exported_program(release):
    if torch.__version__ < (writer := expected(release)["torch"].split("+")[0]):
        pytest.skip(f"torch {writer} wrote it, and no earlier one reads that format")
    program = torch.export.load(release / "program.pt2")
    assert "halofuse.ssim" in str(program.graph)
    x = record.images().requires_grad_()
    output = program.module()(x)
    assert_close(output, expected(release)["output"])
    model = torch.load(release / "whole.pt", weights_only=False)["model"]
    assert_close(*(torch.autograd.grad(value, x) for value in (output, model(x))))
