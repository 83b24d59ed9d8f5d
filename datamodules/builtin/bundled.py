"""The tables that ship with scikit-learn, which need no network."""

from datamodules.core.columns import Column
from datamodules.tables.table import Table


def load(name: str) -> Table:
    """Return `diabetes`, `digits` or `breast-cancer`."""
    from sklearn import datasets  # A second to import, which `list` should not pay.

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    classes = tuple(str(label) for label in bunch.get("target_names", ()))
    pixel_max = 16.0 if name == "digits" else None
    columns = tuple(Column(str(feature)) for feature in bunch.feature_names)
    return Table(bunch.data, bunch.target, classes, pixel_max=pixel_max, named_columns=columns)
