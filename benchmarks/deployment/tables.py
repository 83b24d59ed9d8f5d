"""The benchmark's tables, and which of their rows are held back from a study."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from datamodules.builtin import generated, uci
from datamodules.core.splits import Gaps

TARGET = "target"
GROUPS = {
    "development": ("abalone", "airfoil", "german", "ionosphere", "phoneme"),
    "uci": tuple(uci.SETS),
    "generated": tuple(generated.RECIPES),
}
_HELD_BACK_SHARE = 0.3


class Division(NamedTuple):
    """The rows that a study is given, and those on which its model is then scored."""

    given: pd.DataFrame
    held_back: pd.DataFrame


def read(name: str, data_dir: Path) -> pd.DataFrame:
    """Return a table in a random order, with its target in the column `target`."""
    if name in GROUPS["development"]:
        frame = pd.read_csv(data_dir / "tables" / f"{name}.csv")
    else:
        table = uci.load(name, data_dir) if name in uci.SETS else generated.load(name)
        frame = pd.DataFrame(table.features, columns=[column.name for column in table.columns])
        frame[TARGET] = table.targets
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def is_regression(name: str) -> bool:
    """Return whether the target is a number. A study would take wine's six grades for classes."""
    if name in generated.RECIPES:
        return generated.RECIPES[name].kind != "classes"
    return name in (*uci.SETS, "abalone", "airfoil")


def at_random(frame: pd.DataFrame) -> Division:
    """Hold back 30% of the rows of a table that `read` has shuffled."""
    count = round(_HELD_BACK_SHARE * len(frame))
    return Division(frame[count:], frame[:count])


def gap_features(frame: pd.DataFrame) -> list[str]:
    """Return the numeric features with over two values, in a fixed random order."""
    features = frame.drop(columns=TARGET)
    names = [
        str(n) for n, each in features.items() if is_numeric_dtype(each) and each.nunique() > 2
    ]
    return [names[place] for place in np.random.RandomState(0).permutation(len(names))]


def with_gap(frame: pd.DataFrame, feature: str) -> Division:
    """Hold back the middle third of one feature's values, as `shift=gap` does."""
    ranks = np.unique(frame[feature], return_inverse=True)[1]
    is_held_back = frame.index.isin(Gaps(ranks[None])(len(frame), [0]).test[0])
    return Division(frame[~is_held_back], frame[is_held_back])
