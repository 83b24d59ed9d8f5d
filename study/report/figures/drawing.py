"""What a function that draws a figure returns."""

from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure


class Drawing(NamedTuple):
    """A figure with its plotted numbers, its caption and its alt text.

    The report saves the figure as PDF and PNG, and the data as CSV. `Plot` has an example.
    """

    figure: Figure
    data: pd.DataFrame
    """What is plotted, unrounded and not cut off at the axes, with methods by config name."""
    caption: str
    """How to read it, and which methods it leaves out."""
    alt: str
    """What it shows, with the key numbers, for a reader who cannot see it."""
