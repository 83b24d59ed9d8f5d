"""Checks whether an NLL on whole numbers owes anything to spikes of the density.

It compares the NLL with that of the probability within half a unit of each test target, which no
spike can raise. The argument is the folder of a study on such a table, with saved models.
"""

import sys
from pathlib import Path

import pandas as pd

from datamodules.core.downloads import data_directory
from datamodules.core.seeding import Member
from study import load_results
from study.likelihoods.gaussian import Mixture
from study.planning.plan import load_datasets
from study.saved_models.loading import SavedModel
from study.store.configs import load_config


def main() -> None:
    folder = Path(sys.argv[1])
    datasets = load_datasets(load_config(folder).study, data_directory(None))
    runs = load_results(folder).query("inference == 'mc'").dropna(subset="kept_model")
    rows = []
    for _, run in runs.iterrows():
        model, dataset = SavedModel(folder / run.kept_model), datasets[run.dataset]
        loading = model.spec.loading(model.spec.settings.refit)
        test_set = dataset.test_set(dataset.datamodule(Member(run.seed), loading))
        half, nlls = 0.5 / test_set.target_scale, []
        with model.predicting("mc") as predict:
            for x, y in test_set.batches():
                prediction = predict(x)
                assert isinstance(prediction, Mixture)
                probabilities = prediction.cdf(y + half) - prediction.cdf(y - half)
                nlls += (-probabilities.log()).tolist()
        rows.append((run.dataset, run.method, run.nll, sum(nlls) / len(nlls)))
    table = pd.DataFrame(rows, columns=["dataset", "method", "density", "probability"])
    print(table.groupby(["dataset", "method"]).mean().round(3))


if __name__ == "__main__":
    main()
