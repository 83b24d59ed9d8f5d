"""What `metric` and `inference` change."""

import pytest

from datamodules.core.errors import InputError
from datamodules.core.splits import Fixed
from datamodules.tables.table import Table
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.core.specs import FitSpec, Given
from study.report.verdicts import statements
from study.store.folder import StudyFolder
from tests.helpers import record, setup_of, table, tiny, train_and_test


@pytest.mark.parametrize(
    ("classes", "metric", "sign"),
    [(0, "rmse", 1), (0, "nll", 1), (3, "accuracy", -1), (3, "auroc", -1)],
)
def test_the_checkpoint_is_the_best_by_the_metric(classes, metric, sign):
    rows, order = table(classes), [*range(120), *range(90, 120)]
    tested_on_validation = Table(
        rows.features[order], rows.targets[order], rows.classes, Fixed(30, 30)
    )
    settings = tiny(f"metric={metric}", "inference=mean", "train.lr=0.3", "validation.checks=10")
    for seed in range(3):
        spec = FitSpec(seed, "fixed", Given(0.2))
        (fit,), scores = train_and_test(setup_of(tested_on_validation, settings), spec)
        best = min(check.loss for check in fit.checks)
        assert scores["mean"].metrics[metric] == pytest.approx(sign * best, rel=1e-5)


def test_the_search_and_the_verdict_go_by_it(tmp_path):
    study = "datasets=digits", "methods=search,concrete", "metric=Accuracy", "inference=mean"
    tidy, _ = record(tmp_path, *study, "search.trials=5", "seeds=3")
    best = tidy.trials.loc[tidy.trials.groupby("seed").validation_score.idxmax()]
    results = tidy.results.query("inference == 'mean'").groupby("method").accuracy
    assert list(best.test_score) == list(results.get_group("search"))
    answer = statements(problems(Selection([StudyFolder(tmp_path)]))[0])[2]
    assert f"test Accuracy is {abs(results.mean().diff().iloc[-1]):.2g}" in answer.sentences[0]


def test_a_metric_must_suit_the_task(tmp_path):
    with pytest.raises(InputError, match=r"miou does not apply to diabetes.* rmse, nll"):
        record(tmp_path, "metric=mIoU")
    with pytest.raises(InputError, match=r"Unknown metric 'rmes'\. The nearest is 'rmse'"):
        record(tmp_path, "metric=rmes")
