"""Many small MLPs at once: a faster copy of the Lightning engine, for what it declares here.

The tests hold it to that engine for every combination of these.
"""

from study.core.specs import NetworkSpec

MODELS = ("mlp",)
LIKELIHOODS = ("gaussian", "recentred-gaussian", "student-t", "categorical")
ACTIVATIONS = ("relu", "silu")
OPTIMISERS = ("adam",)
RULES = ("off", "fixed", "annealed", "late", "elbo", "heldout")


def lacks(spec: NetworkSpec, rule: str) -> str | None:
    """What it would need to train one of its models in this way, and does not have."""
    for kind, wanted, supported in (
        ("likelihood", spec.likelihood, LIKELIHOODS),
        ("activation", spec.settings.model.activation, ACTIVATIONS),
        ("optimiser", spec.settings.train.optimiser, OPTIMISERS),
        ("rate rule", rule, RULES),
    ):
        if wanted not in supported:
            return f"the {kind} {wanted}"
    if spec.code.rule:
        return "rate rules of your own"
    return "dropout layers of your own" if spec.code.method else None
