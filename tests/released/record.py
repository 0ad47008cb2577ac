"""Record what a release offers and what it stores, in a folder named for its version.

Run it once, with that release installed; `test_released.py` holds every later one to the record.
"""

import functools
import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path

import torch

import halofuse
from halofuse import compat, nn
from halofuse.optim import ActiveRowAdamW


def public_modules():
    drop_ins = [m.name for m in pkgutil.iter_modules(compat.__path__) if m.name[0] != "_"]
    names = ["nn", "optim", "distributed", "compat", *(f"compat.{name}" for name in drop_ins)]
    return [halofuse, *(importlib.import_module(f"halofuse.{name}") for name in names)]


def parameters_of(function):
    """The name, kind and any default of each."""
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """Of what the manual names. A property, or a name that cannot be called, has None."""
    found = {}
    for module in public_modules():
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            found[path] = parameters_of(value) if callable(value) else None
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    own = getattr(value, member)
                    is_method = inspect.isfunction(own) or inspect.ismethod(own)
                    found[f"{path}.{member}"] = parameters_of(own) if is_method else None
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    words = {word for page in pages for word in re.findall(r"\w+", page.read_text("utf-8"))}
    return {path: found[path] for path in found if re.split("[:.]", path)[-1] in words}


def schemas():
    """Of the operators that an exported program can hold, which no backward pass is."""
    ours = re.compile(r"halofuse::\w+(?<!_backward)(?<!_adjoint)")
    names = sorted(filter(ours.fullmatch, torch._C._dispatch_get_all_op_names()))
    return [str(getattr(torch.ops.halofuse, n.split("::")[1]).default._schema) for n in names]


class Model(torch.nn.Module):
    """Every module; and the functions, which a pickle names by the modules that define them."""

    def __init__(self):
        super().__init__()
        rows = torch.tensor([True, False, True, False])
        linear = functools.partial(nn.ActiveRowLinear, exact_input_grad=False)  # 0.1's default
        self.features = torch.nn.Sequential(
            nn.Conv2d(4, 4, 5, padding=2, groups=4), nn.IntegratedConv(2, 3), nn.GaussianBlur(0.7)
        )
        self.mix = torch.nn.Sequential(
            linear(2, 4, active=halofuse.ActiveRows(rows)),
            linear(4, 4, active=rows),
            linear(4, 4, policy=nn.TopRows(0.5, refresh_every=2)),
        )
        self.losses = torch.nn.ModuleList(
            [nn.SSIMLoss(window=3), nn.L1SSIMLoss(0.3), nn.MSSSIMLoss([0.4, 0.6], window=3)]
        )
        self.metrics = [halofuse.psnr, functools.partial(halofuse.ssim, padding="zeros")]
        self.others = [halofuse.gaussian_blur, halofuse.conv2d, halofuse.ssim_from_moments]

    def forward(self, x):
        y = self.mix(self.features(x).movedim(1, -1)).movedim(-1, 1).sigmoid()
        return torch.stack([measure(y, x) for measure in (*self.losses, *self.metrics)]).sum()


def images():
    return torch.linspace(0, 40, 2 * 4 * 12 * 13).sin().abs().view(2, 4, 12, 13)


def train(model, optimiser):
    for _ in range(3):
        optimiser.zero_grad()
        model(images()).backward()
        optimiser.step()


def record(folder):
    folder.mkdir()
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in signatures().items())
    (folder / "signatures.json").write_text(f"{{\n{lines}\n}}\n")
    (folder / "schemas.txt").write_text("\n".join(schemas()) + "\n")

    torch.manual_seed(0)
    model = Model()
    optimiser = ActiveRowAdamW(model.parameters(), lr=0.01)
    train(model, optimiser)
    optimiser.zero_grad()
    torch.save(
        {"model": model.state_dict(), "optimiser": optimiser.state_dict()}, folder / "state.pt"
    )
    torch.save({"model": model, "backends": halofuse.backends()}, folder / "whole.pt")
    program = torch.export.export(model, (images(),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of this checkout.
    program.example_inputs = None
    torch.export.save(program, folder / "program.pt2")

    expected = {"torch": str(torch.__version__), "output": model(images()).detach()}
    train(model, optimiser)
    torch.save({**expected, "trained": model.state_dict()}, folder / "expected.pt")


if __name__ == "__main__":
    # As a module that can be imported, so that the pickled model's class can be.
    importlib.import_module("released.record").record(Path(__file__).parent / halofuse.__version__)
