"""Tables of runs that the MLflow UI can open by a link, with their filter, order and columns.

The UI nests runs only when they are sorted by date, and only among the hundred that it has loaded.
So a run leads to its seeds and trials by links to such views.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode

OVERVIEW = "overview"
"""The key of the view that shows a study at a glance."""
SHOWN = {"overview": "true"}
"""The tag of the runs in that view."""
POSITION = "overview_order"
"""The metric that gives a run's row in it."""
DURATION = "duration"
"""The one column that the UI does not name by its kind."""
_NAME_WIDTH, _STATUS_WIDTH = 330, 40


class View(NamedTuple):
    """A table of runs."""

    condition: str
    """The filter, in MLflow's search syntax."""
    order: str
    """The column that it is sorted by."""
    columns: Mapping[str, int]
    """Each column's width in pixels, from left to right."""
    title: str | None = None
    """Its name in the UI's menu Views. Without one it is not listed there."""
    created: int = 0
    """The time that the menu gives for it, in milliseconds."""

    def stored(self) -> str:
        """Return it as the UI stores a shared view."""
        # The UI always shows the date. Narrowed, that cell shows only the status before it.
        widths = {"attributes.`Run Name`": _NAME_WIDTH, "runDateAndNestInfo": _STATUS_WIDTH}
        widths |= self.columns
        state = {
            "searchFilter": self.condition,
            "orderByKey": self.order,
            "orderByAsc": True,
            "selectedColumns": list(self.columns),
            "columnOrder": list(widths),
            "columnWidths": widths,
        }
        text = json.dumps(state)
        if self.title:
            return json.dumps({"name": self.title, "createdAt": self.created, "state": text})
        return text


def metric_column(key: str) -> str:
    """Return the name by which a view refers to a metric."""
    return f"metrics.`{as_key(key)}`"


def param_column(key: str) -> str:
    """Return the name by which a view refers to a parameter."""
    return f"params.`{as_key(key)}`"


def tag_column(key: str) -> str:
    """Return the name by which a view refers to a tag."""
    return f"tags.`{key}`"


def as_key(name: str) -> str:
    """Return a name in the characters that MLflow takes in a key. It may hold a user's text."""
    return re.sub(r"[^/\w.\- ]", "_", name)[:250]


def with_tags(tags: Mapping[str, str]) -> str:
    """Return the condition that finds the runs with these tags."""
    parts = []
    for key, value in tags.items():
        pattern = re.sub(r"""['"\\]""", "_", value)  # The syntax cannot escape these.
        parts.append(f"{tag_column(key)} {'=' if pattern == value else 'LIKE'} '{pattern}'")
    return " and ".join(parts)


def view_tag(key: str) -> str:
    """Return the experiment's tag in which the UI looks for a view."""
    return f"mlflow.sharedViewState.{key}"


def runs_page(experiment_id: str, view: str | None = None) -> str:
    """Return the part of an address that opens an experiment's runs, in a view if one is named."""
    return page(experiment_id, "runs", view)


def page(experiment_id: str, path: str, view: str | None = None) -> str:
    """Return the part of an address, from its `#` on, that opens a page of an experiment."""
    query = {"workflowType": "machine_learning"}  # Without it, the UI opens with no runs.
    if view:
        query["viewStateShareKey"] = view
    return f"#/experiments/{experiment_id}/{path}?{urlencode(query, quote_via=quote)}"
