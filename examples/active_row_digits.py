"""Train a small network on scikit-learn's digits at several active shares, and plot its accuracy
against the cost of its backward passes.

    pip install scikit-learn matplotlib
    python examples/active_row_digits.py

Cost is counted in multiply-adds, not timed: layers this small are too quick for sparsity to pay.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

from halofuse.nn import ActiveRowLinear, TopRows
from halofuse.optim import ActiveRowAdamW

SHARES = (1.0, 0.5, 0.25, 0.1, 0.03, 0.01)
PIXELS, HIDDEN, CLASSES = 64, 256, 10
BATCH = 64

Split = tuple[Tensor, Tensor]
Results = dict[tuple[float, bool], Tensor]  # by share and exact_input_grad: (seeds, epochs)


def digits() -> tuple[Split, Split]:
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels / 16, labels, test_size=0.25, stratify=labels, random_state=0)
    train_x, test_x, train_y, test_y = map(torch.from_numpy, parts)
    return (train_x.float(), train_y), (test_x.float(), test_y)


def cost(share: float, exact: bool) -> float:
    """A backward pass's multiply-adds, as a share of the dense one's."""

    def multiply_adds(rows: int) -> int:
        first = rows * PIXELS  # The pixels need no gradient.
        second = (rows + (HIDDEN if exact else rows)) * HIDDEN
        return first + second + 2 * CLASSES * HIDDEN

    return multiply_adds(round(share * HIDDEN)) / multiply_adds(HIDDEN)


def train(
    data: tuple[Split, Split], share: float, exact: bool, seed: int, epochs: int
) -> list[float]:
    """The test accuracy after each epoch, in percent."""
    (images, labels), (test_images, test_labels) = data
    torch.manual_seed(seed)
    policy = TopRows(share, seed=seed) if share > 0 else None
    model = nn.Sequential(
        ActiveRowLinear(PIXELS, HIDDEN, policy=policy),
        nn.ReLU(),
        ActiveRowLinear(HIDDEN, HIDDEN, policy=policy, exact_input_grad=exact),
        nn.ReLU(),
        nn.Linear(HIDDEN, CLASSES),  # Every class needs its gradient at every step.
    )
    model[:-1].requires_grad_(share > 0)
    optimiser = ActiveRowAdamW(model.parameters(), lr=3e-3)
    accuracies = []
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        with torch.no_grad():
            right = model(test_images).argmax(1) == test_labels
        accuracies.append(100 * right.float().mean().item())
    return accuracies


def plot(results: Results, frozen: float, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    curves, finals = figure.subplots(1, 2)
    for share in SHARES:
        mean = results[share, False].mean(0)
        spent = cost(share, False) * torch.arange(1, len(mean) + 1)
        curves.plot(spent, mean, label=f"{share:.0%}")
    curves.set(title="During training", xlabel="Backward cost so far, in dense epochs")
    curves.set_ylim(80, 100)
    curves.legend(title="Active rows", loc="lower right")

    for exact, style, label in (
        (False, "ko-", "biased input gradient"),
        (True, "C7s--", "exact input gradient"),
    ):
        last = torch.stack([results[share, exact][:, -1] for share in SHARES])
        costs, mean = [100 * cost(share, exact) for share in SHARES], last.mean(1)
        spread = (mean - last.amin(1)).clamp(min=0), (last.amax(1) - mean).clamp(min=0)
        finals.errorbar(costs, mean, spread, fmt=style, capsize=3, label=label)
    finals.set(title="At the end: mean and range of the seeds", xlabel="Backward cost, % of dense")
    finals.axhline(frozen, color="C3", linestyle=":", label="last layer alone")
    finals.legend(loc="lower right", bbox_to_anchor=(1, 0.08))

    for axes, ticks in ((curves, (0.1, 0.3, 1, 3, 10)), (finals, (5, 10, 20, 50, 100))):
        axes.set(xscale="log", ylabel="Test accuracy, %")
        axes.set_xticks(ticks, map(str, ticks))
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("active-row-digits.png"))
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")

    data, seeds = digits(), range(arguments.seeds)
    results: Results = {}
    print("active  input gradient  backward cost  test accuracy")
    for exact in (False, True):
        for share in SHARES:
            runs = [train(data, share, exact, s, arguments.epochs) for s in seeds]
            results[share, exact] = torch.tensor(runs)
            kind, accuracy = "exact" if exact else "biased", results[share, exact][:, -1].mean()
            print(f"{share:6.0%}  {kind:>14}  {cost(share, exact):13.1%}  {accuracy:12.1f}%")
    frozen = sum(train(data, 0, False, s, arguments.epochs)[-1] for s in seeds) / len(seeds)
    print(f"Training the last layer alone reaches {frozen:.1f}%")
    plot(results, frozen, arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
