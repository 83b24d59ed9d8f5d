"""The page's explanations of its terms, for a reader who has seen no docs."""

from collections.abc import Iterable, Sequence

from study.metrics import METRICS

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
    "It is 0 where the test set shows no miscalibration.",
    "return": "The reward that the agent collects in an episode, averaged over the later half.",
}
_DIRECTIONS = {"lower": " Lower is better.", "higher": " Higher is better.", None: ""}
_GENERAL = {
    "Compute": "The work for one seed, counted in trainings: 1 is the cheapest single training of "
    "the network. Unlike seconds, it is the same on every machine.",
    "Dropout rate": "The probability p with which a layer's inputs are dropped.",
    "Seed": "One repetition of the experiment with other random numbers. A score is the mean over "
    "seeds ± its standard error.",
    "Tolerance": "The loss against the best method that the recommendation accepts for a cheaper "
    "one. Where the seeds allow, it must hold with their noise counted in.",
    "Tie": "A difference that the significance tests treat as none. It is another limit than the "
    "tolerance, and for classes it shrinks with the NLL.",
}
_QUESTIONS = (
    "Does the network beat a prediction that ignores the inputs?",
    "Does a learned or searched rate beat a calibrated network without dropout?",
    'Is one training that learns its dropout rates no worse than a search? "Stop searching" means '
    'yes, "Keep searching" no, and "Void" that the network learned too little to tell.',
)
_AGENT_QUESTION = "Does the agent collect more reward than a random policy?"


def terms(metrics: Iterable[str]) -> dict[str, str]:
    """Return an explanation for each of these metrics and for the other columns, by heading."""
    explained = {
        METRICS[name].label: _METRICS.get(name, "") + _DIRECTIONS[METRICS[name].better]
        for name in metrics
    }
    return explained | _GENERAL


def questions(titles: Sequence[str], agents_only: bool) -> list[tuple[str, str]]:
    """Return the questions that the study asks, each with what it means."""
    if agents_only:
        return [(titles[0], _AGENT_QUESTION)]
    return list(zip(titles, _QUESTIONS, strict=True))
