"""The sweeps that test the paper's claims."""

from functools import partial

import pandas as pd

from benchmarks.compact import kept
from benchmarks.tables.cells import OURS, PAPERS, by_method, estimate, estimates
from study.config.keys import as_typed, flatten
from study.config.loading import load_study
from study.report.numbers import significant

_BY = ["dataset", "method"]
_two_digits = partial(significant, digits=2)


def frames() -> list[pd.DataFrame]:
    priors = [_prior("length_scale", [PAPERS, OURS]), _prior("temperature", [PAPERS])]
    return [_starts(), _data_size(), _width(), *priors, _outliers(), _agent()]


def _swept(study: str, key: str, part: str = "") -> pd.DataFrame:
    """Return the rows that vary this key, with its value as an ordered column `swept`."""
    config = load_study(study)
    base, values = flatten(config)[key], config.sweep[key]
    values = values if base in values else sorted([base, *values])
    names = {"base" if v == base else f"{key}={as_typed(v)}": as_typed(v) for v in values}
    rows = kept(study + part).reset_index().query(f"condition in {list(names)}")
    return rows.assign(swept=pd.Categorical(rows.condition.map(names), list(names.values())))


def _starts() -> pd.DataFrame:
    runs = _swept("init", "init_p").query(f"method in {[PAPERS, OURS]}")
    nll = runs.groupby([*_BY, "swept"]).nll.mean().groupby(_BY)
    rates = _swept("init", "init_p", "-rates").groupby([*_BY, "layer", "swept"]).p_last.median()
    layers = rates.groupby([*_BY, "layer"])
    spreads = (layers.max() - layers.min()).groupby(_BY)
    table = pd.DataFrame(
        {
            "NLL spread": nll.max() - nll.min(),
            "Spread of p, median layer": spreads.median(),
            "Worst layer": spreads.max(),
            "Largest p": rates.groupby(_BY).max(),
        }
    )
    return (
        table.set_axis(table.index.map(", ".join))
        .rename_axis("dataset, method")
        .map("{:.3f}".format)
    )


def _data_size() -> pd.DataFrame:
    runs = _swept("data-size", "train.rows").query(f"method == {PAPERS!r}")
    deviations = runs.groupby("swept")[["epistemic", "aleatoric"]].median() ** 0.5
    rates = _rates("data-size", "train.rows").droplevel("dataset", axis=1).add_prefix("p, ")
    table = rates.join(deviations.map("{:.2f}".format).rename(columns=str.capitalize))
    return table.rename_axis("training rows")


def _width() -> pd.DataFrame:
    rates = _rates("width", "model.hidden")
    return rates.set_axis(rates.columns.map(", ".join), axis=1).rename_axis("widths")


def _rates(study: str, key: str) -> pd.DataFrame:
    """Return the hidden layers' median rates at the last step, by the swept value."""
    rates = _swept(study, key, "-rates").query("layer != 'input'")
    return rates.pivot_table("p_last", "swept", ["dataset", "layer"], "median").map(_two_digits)


def _prior(key: str, methods: list[str]) -> pd.DataFrame:
    runs = _swept("prior", key).query(f"method in {methods}")
    table = runs.pivot_table("nll", "swept", _BY, estimate)
    return table.set_axis(table.columns.map(", ".join), axis=1).rename_axis(key.replace("_", " "))


def _outliers() -> pd.DataFrame:
    titles = {"ood_auroc": "AUROC", "nll": "NLL"}
    runs = kept("mnist").dropna(subset="ood_auroc")
    return pd.DataFrame({t: estimates(by_method(runs, m)).iloc[0] for m, t in titles.items()})


def _agent() -> pd.DataFrame:
    by = ["swept", "method"]
    episodes = _swept("rl", "agent.transitions", "-episodes").set_index([*by, "seed"])
    first, last = (episodes[episodes.episode == n] for n in episodes.episode.agg(["min", "max"]))
    table = pd.DataFrame()
    titles = {"probe_epistemic": "Epistemic", "probe_error": "Error", "largest_p": "Largest p"}
    for column, title in titles.items():
        start, end = (each[column].groupby(by).median().round(9) for each in (first, last))
        table[title] = start.map(_two_digits) + " to " + end.map(_two_digits)
    halved = last.probe_epistemic < first.probe_epistemic / 2
    table.insert(1, "Seeds that halve it", halved.groupby(by).sum())
    returns = _swept("rl", "agent.transitions").groupby(by)["return"]
    table["Return"] = returns.agg(estimate)
    return table.set_axis(table.index.map(", ".join)).rename_axis("transitions, method")
