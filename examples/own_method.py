"""Compare a method of your own with learned rates and with a search.

The method here is DropConnect, which drops single weights and not inputs. A method is a module
that wraps a layer and takes a rate. The study tunes that rate just as it tunes ordinary dropout.
"""

from torch import nn

from study import run_study


class DropConnect(nn.Module):
    def __init__(self, layer, p):
        super().__init__()
        self.layer, self.p = layer, p

    def forward(self, x):
        weight = nn.functional.dropout(self.layer.weight, self.p, self.training)
        return nn.functional.linear(x, weight, self.layer.bias)


settings = {
    "datasets": ["diabetes"],
    "methods": [
        "constant",  # Ignores the inputs, which shows whether the others learn at all.
        "none+scaled",  # No dropout, calibrated on the validation data.
        "search",  # Ordinary dropout, at the rate that Optuna finds.
        "concrete-heldout",  # Ordinary dropout, at learned rates.
        {"dropconnect@search": DropConnect},  # Without "@search", its rate would be 0.2.
    ],
    # These three keep the example short. Leave them out for a real study.
    "seeds": 2,
    "search": {"trials": 4},
    "train": {"steps": 300},
}
results = run_study(settings, out="runs/dropconnect")

with_sampling = results[results.inference == "mc"]
print(with_sampling.groupby("method")[["nll", "rmse"]].mean().sort_values("nll").round(2))
