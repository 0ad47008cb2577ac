"""Each snippet of the recipe page gives the formula that the page states for it."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from support import reference
from support.compare import IN_RANGE, assert_gradient
from support.images import pair

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
SNIPPETS = dict(re.findall(r"^## ([^\n]*)\n.*?^```python\n(.*?)^```", PAGE, re.M | re.S))


def errors(x, y, padding="valid"):
    return 1 - reference.ssim(x, y, padding=padding, reduction="none")


def mix(x, y, padding="valid", in_l1=None):
    return 0.8 * F.l1_loss(x if in_l1 is None else in_l1, y) + 0.2 * errors(x, y, padding).mean()


def box_ssim(x, y, size, span=1.0, correction=1.0):
    mx, my, xx, yy, xy = (F.avg_pool2d(t, size, 1) for t in (x, y, x * x, y * y, x * y))
    c1, c2 = (0.01 * span) ** 2, (0.03 * span) ** 2
    variances, covariance = correction * (xx - mx**2 + yy - my**2), correction * (xy - mx * my)
    return (2 * mx * my + c1) / (mx**2 + my**2 + c1) * (2 * covariance + c2) / (variances + c2)


def original(v):
    exposed = v.render.movedim(1, -1) @ v.exposure[:, :3] + v.exposure[:, 3]
    return mix(exposed.movedim(-1, 1).clamp(0, 1) * v.alpha_mask, v.target, "zeros")


def gsplat(v):
    x, y = v.colors + (1 - v.alphas) * v.bkgd, v.pixels / 255
    planes = ((image * v.masks[..., None]).movedim(-1, 1) for image in (x, y))
    return 0.8 * (x - y)[v.masks > 0].abs().mean() + 0.2 * errors(*planes).mean()


def splatfacto(v):
    colours, opacity = (v.image / 255).split(3, -1)
    x = (v.rgb + (1 - v.alpha) * v.background).clamp(0, 1)
    y = opacity * colours + (1 - opacity) * v.background
    return mix(*((v.mask * image).movedim(-1, 0)[None] for image in (x, y)))


def basicsr(v):
    distance = ((v.render - v.target) ** 2 + 1e-12).sqrt().mean()
    return distance + 0.25 * errors(v.render, v.target).mean()


def multiscale(v):
    return 0.16 * F.l1_loss(v.output, v.truth) + 0.84 * (1 - reference.ms_ssim(v.output, v.truth))


def depth(v):
    x, y = (F.pad(image, (1, 1, 1, 1), mode="reflect") for image in (v.render, v.target))
    return 0.15 * (v.render - v.target).abs() + 0.85 * (1 - box_ssim(x, y, 3)) / 2


def confidence(v):
    dissimilarity = errors(v.render, v.target, "zeros")
    assert_close(v.errors, dissimilarity.detach(), rtol=0, atol=IN_RANGE.map)
    return (v.confidence * (0.8 * (v.render - v.target).abs() + 0.2 * dissimilarity)).mean()


def fastmri(v):
    return 1 - box_ssim(v.output, v.truth, 7, v.maxima.view(-1, 1, 1, 1), 49 / 48).mean()


FORMULAS = {
    "3D Gaussian Splatting": original,
    "gsplat": gsplat,
    "splatfacto": splatfacto,
    "BasicSR": basicsr,
    "L1 with MS-SSIM": multiscale,
    "An appearance model": lambda v: mix(v.render, v.target, "zeros", in_l1=v.exposed),
    "A confidence map": confidence,
    "Self-supervised depth": depth,
    "fastMRI": fastmri,
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_recipe_is_its_formula(name):
    render, target = pair((1, 3, 64, 64))
    variables = {"render": render.requires_grad_(), "target": target}
    torch.manual_seed(0)
    exec("import torch, halofuse\n" + SNIPPETS[name], variables)
    tensors = {key: value for key, value in variables.items() if torch.is_tensor(value)}
    wide = SimpleNamespace(**{key: value.double() for key, value in tensors.items()})
    expected = FORMULAS[name](wide)
    limit = IN_RANGE.map if expected.ndim else IN_RANGE.mean
    assert_close(wide.loss, expected, rtol=0, atol=limit)

    leaves = [value for value in tensors.values() if value.requires_grad and value.is_leaf]
    ours = torch.autograd.grad(wide.loss.sum(), leaves, retain_graph=True)
    for gradient, wanted in zip(ours, torch.autograd.grad(expected.sum(), leaves), strict=True):
        assert_gradient(gradient, wanted.double())


def test_every_formula_has_its_recipe():
    assert list(SNIPPETS) == list(FORMULAS)
