"""Small models of our layers, for (N, 3, H, W)."""

import torch

from halofuse import nn
from support.active_row import mask_of


def plain_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 1),
        torch.nn.Conv2d(4, 4, 7, padding=3, groups=4),
        torch.nn.Conv2d(4, 8, (3, 5), stride=2, dilation=(2, 1), groups=4, bias=False),
        torch.nn.Conv2d(8, 8, 5, padding="same", groups=8, padding_mode="reflect"),
    )


def other_layers():
    return torch.nn.Sequential(
        nn.GaussianBlur((0.8, 1.5)),
        torch.nn.Conv2d(3, 4, 1),
        nn.IntegratedConv(2, 3),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        nn.ActiveRowLinear(2, 6, active=mask_of(6, 2)),
    )


MODELS = {
    "auto": lambda: nn.convert(plain_model()),
    "native": lambda: nn.convert(plain_model(), backend="native"),
    "others": other_layers,
}
