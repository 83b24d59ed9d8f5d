"""Compares finished studies with scikit-learn's HistGradientBoosting, on the same splits.

The arguments are the folders of studies on tables. The trees keep their default settings. For a
regression, their noise is estimated on the validation rows.
"""

import sys

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss

from datamodules.core.downloads import data_directory
from datamodules.tables.table import Table
from study import load_results
from study.planning.plan import load_datasets
from study.store.configs import load_config


def scores(table: Table, seed: int) -> dict[str, float]:
    """Train the trees on one seed's split, and return their test metrics."""
    x, y = table.features, table.targets
    train, validation, test = (rows[0] for rows in table.split(len(y), [seed]))
    categories = [column.kind == "category" for column in table.columns]
    kind = HistGradientBoostingClassifier if table.classes else HistGradientBoostingRegressor
    model = kind(categorical_features=categories, random_state=seed).fit(x[train], y[train])
    if table.classes:
        return {"nll": log_loss(y[test], model.predict_proba(x[test]))}
    errors = model.predict(x[test]) - y[test]
    validation_errors = model.predict(x[validation]) - y[validation]
    nll = -norm.logpdf(errors, scale=np.sqrt(np.mean(validation_errors**2))).mean()
    return {"nll": nll, "rmse": np.sqrt(np.mean(errors**2))}


def main() -> None:
    for folder in sys.argv[1:]:
        study = load_config(folder).study
        results = load_results(folder).query("inference == 'mc' and condition == 'base'")
        for name, table in load_datasets(study, data_directory(None)).items():
            assert isinstance(table, Table)
            seeds = results.seed[results.dataset == name].unique().tolist()
            trees = pd.DataFrame([scores(table, seed) for seed in seeds], seeds)
            for method in results.method.unique():
                runs = results[(results.dataset == name) & (results.method == method)]
                for metric in map(str, trees):
                    ours, theirs = runs.set_index("seed")[metric], trees[metric]
                    print(
                        f"{name} {metric}: {method} {ours.mean():.3f}, boosting {theirs.mean():.3f}"
                        f", difference {(ours - theirs).mean():+.3f} ± {(ours - theirs).sem():.3f}"
                    )


if __name__ == "__main__":
    main()
