"""The scales and ticks of axes."""

import math

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from study.store.diagnostics import COLLAPSED_BELOW

LOWEST_RATE = COLLAPSED_BELOW
"""The lowest rate on an axis. Lower ones amount to no dropout, and are drawn at this one."""
RATE_LIMITS = 0.6 * LOWEST_RATE, 1.3


def plain_number(value: float, _position: object = None) -> str:
    """Return a tick's label, such as 0.01 or 20k."""
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def log_y_axis(ax: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers. Call it after the data is drawn."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high / low < 3:  # It could hold no tick, and would look linear anyway.
        ax.set_yscale("linear")
        return
    between = _ticks_per_decade(high / low, dense_below=10)
    ax.yaxis.set_major_locator(LogLocator(subs=between, numticks=4 if between == (1,) else 99))
    ax.yaxis.set_major_formatter(FuncFormatter(plain_number))
    ax.yaxis.set_minor_locator(NullLocator())  # They are most of a figure's drawing time.


def _ticks_per_decade(span: float, dense_below: float) -> tuple[int, ...]:
    """Return the multiples of each power of ten that get a tick, on an axis of this ratio."""
    if span < dense_below:
        return 1, 2, 5
    return (1, 3) if span < 100 else (1,)


def rate_ticks(axis: Axis) -> None:
    """Label a logarithmic axis of dropout rates."""
    lowest = f"\N{LESS-THAN OR EQUAL TO}{LOWEST_RATE:g}"
    axis.set_ticks([LOWEST_RATE, 0.01, 0.1, 1], [lowest, "0.01", "0.1", "1"])
    axis.set_minor_locator(NullLocator())


def rate_y_axis(ax: Axes, label: str = "dropout rate") -> None:
    """Make the y axis one of dropout rates."""
    ax.set(yscale="log", ylim=RATE_LIMITS, ylabel=label)
    rate_ticks(ax.yaxis)


def compute_x_axis(ax: Axes, least: float, most: float) -> None:
    """Make the x axis one of trainings. It is logarithmic from 1, and has room for 0."""
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    top = 1.35 * max(most, 2)
    ax.set_xlim(-0.4 if least < 0.9 else 0.6, top)
    decades = [10**power for power in range(math.ceil(math.log10(top)))]
    between = _ticks_per_decade(top, dense_below=20)
    ticks = [step * decade for decade in decades for step in between if step * decade <= top]
    if least < 0.9:
        ticks.insert(0, 0)
    ax.set_xticks(ticks, [plain_number(tick) for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
