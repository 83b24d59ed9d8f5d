"""The stack engine, which trains many small MLPs at once. It is a faster copy of Lightning's.

It supports what the tuples below declare, and the tests compare the two engines for every
combination of those.
"""

from study.core.specs import NetworkSpec

MODELS = ("mlp",)
LIKELIHOODS = ("gaussian", "recentred-gaussian", "student-t", "categorical")
ACTIVATIONS = ("relu", "silu")
OPTIMISERS = ("adam",)
RULES = ("off", "fixed", "annealed", "late", "elbo", "heldout")


def lacks(spec: NetworkSpec, rule: str) -> str | None:
    """Return what the stack would need for this training and does not support, or None."""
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
