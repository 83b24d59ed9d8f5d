"""The page's explanations of its terms, for a reader who has seen no docs."""

from collections.abc import Iterable, Sequence

from study.analysis.problem import Problem
from study.metrics import METRICS
from study.report.numbers import listed

_METRICS = {
    "nll": "The negative log-likelihood of the test targets, in nats. It rewards predictions that "
    "are right and also honest about their uncertainty.",
    "rmse": "The root mean square error of the predictions, in the target's units.",
    "crps": "The distance between the predicted distribution and the target, in its units.",
    "accuracy": "The share of test examples that were classified correctly.",
    "auroc": "How well the predicted probabilities separate the classes, where 0.5 is chance.",
    "miou": "The overlap between predicted and true regions, from 0 to 1, averaged over classes.",
    "brier": "The mean squared error of the predicted probabilities.",
    "ece": "The mean distance between a prediction's confidence and how often it is right.",
    "calibration_rmse": "How far stated probabilities are from how often things really happen. "
    "What chance explains is subtracted, so it is 0 where the test set shows no miscalibration.",
    "return": "The reward that the agent collects in an episode, averaged over the later half.",
}
_DIRECTIONS = {"lower": " Lower is better.", "higher": " Higher is better.", None: ""}
_GENERAL = {
    "Compute": "The work for one seed, counted in trainings: 1 is the cheapest single training of "
    "the network. Unlike seconds, it is the same on every machine.",
    "Dropout rate": "The probability p with which a layer's inputs are dropped.",
    "Seed": "One repetition of the experiment with other random numbers. A score is the mean over "
    "seeds ± its standard error.",
    "Tolerance": "A cheaper method is recommended if it scores at most this much worse than the "
    "best, by default 0.01 nats of NLL. At similar compute the simplest is recommended: no "
    "dropout, then a fixed rate, learned rates, and a search.",
    "Tie": "A difference that the significance tests treat as none. It is usually larger than the "
    "tolerance, since proving so small a difference would take too many seeds.",
}
_QUESTIONS = (
    "Does the network beat a prediction that ignores the inputs?",
    "Does a learned or searched rate beat a calibrated network without dropout?",
    'Is one training that learns its dropout rates no worse than a search? "Void" means that the '
    "network learned too little to tell.",
)
_AGENT_QUESTION = "Does the agent collect more reward than a random policy?"


def terms(metrics: Iterable[str], starting_rates: Sequence[str]) -> dict[str, str]:
    """Return the explanations of these metrics and of the page's other terms, by term.

    Args:
        starting_rates: The values of `init_p` in the base condition, as a user types them.
    """
    explained = {
        METRICS[name].label: _METRICS.get(name, "") + _DIRECTIONS[METRICS[name].better]
        for name in metrics
    }
    explained |= _GENERAL
    if starting_rates:
        explained["Starting rate"] = (
            "The dropout rate from which a method begins to learn its rates (init_p). In the "
            f"leaderboards it is {' or '.join(starting_rates)}."
        )
    return explained


def inference_note(problems: Sequence[Problem]) -> str:
    """Return a sentence on whether these problems are scored with dropout on or off."""
    off = [problem.name for problem in problems if problem.inference == "mean"]
    if len(off) == len(problems):
        return "Dropout is off at test time."
    note = "Test scores use MC dropout, which averages predictions over several dropout samples"
    return f"{note}, except on {listed(off)}." if off else f"{note}."


def questions(titles: Sequence[str], agents_only: bool) -> list[tuple[str, str]]:
    """Return the questions that the study asks, each with what it means."""
    if agents_only:
        return [(titles[0], _AGENT_QUESTION)]
    return list(zip(titles, _QUESTIONS, strict=True))
