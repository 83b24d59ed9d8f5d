"""Draws the figure of docs/concrete-dropout.md: both rules for learning a rate, and fixed rates.

The network has one shared rate, so that a sweep of fixed rates shows all that a rule could find.
Run it with `python -m benchmarks.rules_figure`.
"""

from typing import Any, NamedTuple

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import Tensor, nn

from benchmarks.paths import FIGURES
from study import RateOptimizer, convert, dropout_rates, mc_predict
from study.report.figures.palette import INK, looks
from study.report.figures.style import PAPER

PICTURE = FIGURES / "two-rules.png"
STEPS, BATCH_SIZE, TRAINING_ROWS, VALIDATION_ROWS = 800, 50, 300, 300
LENGTH_SCALE = 0.1
STARTS = (0.02, 0.2, 0.7)
FIXED_RATES = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7)
RULES = {"concrete": "the paper's objective", "concrete-heldout": "the held-out rule"}

Rows = tuple[Tensor, Tensor]


class Outcome(NamedTuple):
    """One training's rate before each step, and its test NLL at the end."""

    rates: list[float]
    nll: float


def split_digits() -> list[Rows]:
    """Return the training, validation and test rows, with a fifth of all labels drawn at random.

    A network overfits such labels, so too little dropout costs as well as too much.
    """
    torch.manual_seed(0)
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
    y = torch.where(torch.rand(len(y)) < 0.2, torch.randint_like(y, 10), y)
    parts = torch.randperm(len(y)).tensor_split([TRAINING_ROWS, TRAINING_ROWS + VALIDATION_ROWS])
    return [(x[rows], y[rows]) for rows in parts]


def train(training: Rows, test: Rows, start: float, **options: Any) -> Outcome:
    """Train the same network from the rate `start`, with these options of `RateOptimizer`."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model = convert(network, start, tie="*")
    rates = RateOptimizer(
        model, steps=STEPS, targets=TRAINING_ROWS, length_scale=LENGTH_SCALE, **options
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=0.005)
    path: list[float] = []
    x, y = training
    for rows in torch.randint(TRAINING_ROWS, (STEPS, BATCH_SIZE)):
        path += dropout_rates(model).values()
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        rates.step()
        optimiser.step()
    x, y = test
    probabilities = mc_predict(model, x, samples=100).softmax(-1).mean(0)
    return Outcome(path, nn.functional.nll_loss(probabilities.log(), y).item())


def draw(learned: dict[str, list[Outcome]], fixed: list[Outcome]) -> Figure:
    """Draw the rates' paths, and beside them each rate's test NLL, on one vertical axis."""
    figure = Figure(figsize=(6, 2.6), layout="constrained")
    paths, scores = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    scores.plot([run.nll for run in fixed], FIXED_RATES, ".-", color=INK, label="fixed rates")
    for method, look in looks(RULES).items():
        runs = learned[method]
        for run in runs:
            paths.plot(run.rates, color=look.color, dashes=look.dashes)
        last_rates = [run.rates[-1] for run in runs]
        scores.plot([run.nll for run in runs], last_rates, label=RULES[method], **look.point)
    paths.set(xlabel="training step", ylabel="dropout rate", ylim=(0, None))
    paths.set_title("Where the rate goes, from three starts")
    scores.set(xlabel="test NLL (nats); left is better", title="What each rate scores")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> None:
    training, (x, y), test = split_digits()
    heldout = list(zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True))
    learned = {
        "concrete": [train(training, test, start) for start in STARTS],
        "concrete-heldout": [train(training, test, start, heldout=heldout) for start in STARTS],
    }
    # At a learning rate of 0 the rate stays, while the masks and the weight decay are as above.
    fixed = [train(training, test, rate, heldout=heldout, lr=0.0) for rate in FIXED_RATES]
    for method, runs in (learned | {"fixed": fixed}).items():
        for run in runs:
            print(f"{method}: rate {run.rates[0]:.2f} to {run.rates[-1]:.2f}, NLL {run.nll:.3f}")
    with rc_context(PAPER):
        draw(learned, fixed).savefig(PICTURE, dpi=250, metadata={"Software": None})


if __name__ == "__main__":
    main()
