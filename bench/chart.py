"""The README's chart: a row of panels for each kind of search, and a column for each job."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from quotes import Bar

_BLUE, _GREY, _LIGHT = "#0b62a4", "#555555", "#b4bac1"
_WIDTH, _BAR, _AROUND_BARS = 9.6, 0.3, 0.85
"""In inches."""
_ROOM_FOR_LABELS = 2.3
"""A panel's width, in lengths of its longest bar."""


def draw(caption: str, kinds: dict[str, dict[str, list[Bar]]]) -> Figure:
    heights = [_AROUND_BARS + _BAR * max(map(len, jobs.values())) for jobs in kinds.values()]
    figure = Figure((_WIDTH, sum(heights) + _BAR), layout="constrained")
    parts = figure.subfigures(len(kinds), 1, squeeze=False, height_ratios=heights)[:, 0]
    for part, (kind, jobs) in zip(parts, kinds.items(), strict=True):
        part.suptitle(kind, x=0.005, ha="left", weight="bold")
        for axes, (job, bars) in zip(part.subplots(1, len(jobs), sharey=True), jobs.items(), strict=True):
            _draw_bars(axes, bars)
            axes.set_title(job, loc="left", fontsize=10)
    figure.supxlabel(caption, fontsize=8, color=_GREY)
    return figure


def _draw_bars(axes: Axes, bars: list[Bar]) -> None:
    names, rates, recalls = zip(*bars, strict=True)
    colours = [_BLUE if name.startswith("vecsearch") else _LIGHT for name in names]
    labels = [
        f"{float(f'{rate:.3g}'):,.0f}" + f" ({recall})" * bool(recall)
        for rate, recall in zip(rates, recalls, strict=True)
    ]
    axes.bar_label(axes.barh(names, rates, height=0.7, color=colours), labels, padding=3, fontsize=9)
    axes.set(xticks=[], xlim=(0, max(rates) * _ROOM_FOR_LABELS), ylim=(len(bars) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
