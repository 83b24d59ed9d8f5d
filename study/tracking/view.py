"""The view of the MLflow UI that shows a study at a glance, and the links to it."""

import json
from collections.abc import Iterable
from urllib.parse import quote, urlencode

_KEY = "overview"
VIEW_TAG = f"mlflow.sharedViewState.{_KEY}"
"""The experiment's tag in which the UI looks for a shared view."""
SHOWN = {"overview": "true"}
"""The tag of the runs in that view."""
RECOMMENDED = "recommended"
"""The tag that marks a recommended method's run, and lists those runs in the study's own."""
_SEARCH = {
    "searchFilter": "tags.overview = 'true'",
    "orderByKey": "metrics.`rank`",
    "orderByAsc": True,
}


def view_state(metrics: Iterable[str]) -> str:
    """Return the view's stored form, with a column for each metric and for the recommendation."""
    columns = [*(f"metrics.`{name}`" for name in metrics), f"tags.`{RECOMMENDED}`"]
    return json.dumps({**_SEARCH, "selectedColumns": columns})


def runs_page(experiment_id: str, overview: bool = False) -> str:
    """Without the workflow's type, the UI opens in a view that shows no runs."""
    query = {"workflowType": "machine_learning"} | ({"viewStateShareKey": _KEY} if overview else {})
    return f"/#/experiments/{experiment_id}/runs?{urlencode(query, quote_via=quote)}"
