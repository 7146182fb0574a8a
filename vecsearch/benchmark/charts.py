"""Charts of speed-ups, and of recall against throughput."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from vecsearch.benchmark.units import number

Bar: TypeAlias = tuple[str, float, str]
"""A job, our speed-up, and the peer that it is against."""
Curves: TypeAlias = Mapping[str, Sequence[tuple[float, float]]]
"""Each engine's (recall, queries a second) points."""

_BLUE, _GREY = "#0b62a4", "#666666"
_WIDTH, _BAR, _AROUND_BARS, _PANEL = 8.6, 0.36, 1.3, 3.4
"""In inches."""


def draw(caption: str, bars: Sequence[Bar], panels: Mapping[str, Curves], k: int = 10) -> Figure:
    """Speed-ups as bars, and under them one panel of curves for each entry of `panels`."""
    heights = [_AROUND_BARS + _BAR * len(bars)] * bool(bars) + [_PANEL] * bool(panels)
    figure = Figure((_WIDTH, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    if bars:
        _draw_bars(figure.add_subfigure(grid[0]).add_subplot(), bars)
    if panels:
        row = figure.add_subfigure(grid[-1]).subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, curves) in zip(row, panels.items(), strict=True):
            _draw_curves(axes, title, curves, k)
        row[-1].legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(caption, fontsize=8, color=_GREY, wrap=True)
    return figure


def _draw_bars(axes: Axes, bars: Sequence[Bar]) -> None:
    """On a log scale, from the line where we and the peer are level."""
    jobs, ratios, peers = zip(*bars, strict=True)
    axes.barh(range(len(bars)), [ratio - 1 for ratio in ratios], left=1, height=0.62, color=_BLUE)
    for place, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
        spot = max(ratio, 1), place
        axes.annotate(f"{number(ratio)}× {peer}", spot, (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(bars)), jobs)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.set_xlim(min(1, min(ratios) * 0.9), max(*ratios, 2) ** 1.45)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.xaxis.set_minor_formatter("")
    axes.set_title("Times as fast as the peer named", loc="left", weight="bold")


def _draw_curves(axes: Axes, title: str, curves: Curves, k: int) -> None:
    for engine, points in curves.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=engine)
    axes.set(xlabel=f"Recall at {k}", ylabel="Queries a second", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:.1%}")
    axes.locator_params(axis="x", nbins=4)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set_title(title, loc="left", weight="bold")
