"""Charts of speed-ups, and of recall against throughput."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from vecsearch.benchmark.units import number
from vecsearch.errors import InputError, MissingPackageError
from vecsearch.runtime.files import PathLike, replacing

try:
    import matplotlib.style
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter
except ImportError:
    raise MissingPackageError("Plotting", "plot") from None

Bar: TypeAlias = tuple[str, float, str]
"""A job, our speed-up, and the peer that it is against."""
Curves: TypeAlias = Mapping[str, Sequence[tuple[float, float]]]
"""Each engine's (recall, queries a second) points."""

_BLUE, _GREY = "#0b62a4", "#666666"
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 10}


def picture_kind(path: PathLike) -> str:
    kind = Path(path).suffix.lower()[1:]
    if kind not in ("png", "svg"):
        raise InputError(f"The name of a picture ends in .png or .svg, but {path} does not")
    return kind


def draw(
    path: PathLike, caption: str, bars: Sequence[Bar], panels: Mapping[str, Curves] | None = None
) -> None:
    """Speed-ups as bars, and under them one panel of curves for each entry of `panels`."""
    panels = panels or {}
    heights = [1.1 + 0.36 * len(bars)] * bool(bars) + [3.4] * bool(panels)
    with _picture(path, sum(heights) + 0.2) as figure:
        grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        if bars:
            _draw_bars(figure.add_subfigure(grid[0]).add_subplot(), bars)
        if panels:
            row = figure.add_subfigure(grid[-1]).subplots(1, len(panels), squeeze=False)[0]
            for axes, (title, curves) in zip(row, panels.items(), strict=True):
                _draw_curves(axes, title, curves)
        figure.supxlabel(caption, fontsize=8, color=_GREY, wrap=True)


@contextmanager
def _picture(path: PathLike, height: float) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE]), replacing(path) as file:
        figure = Figure((8.6, height), dpi=144, layout="constrained")
        yield figure
        figure.savefig(file, format=picture_kind(path))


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
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:,g}×"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title("Times as fast as the peer named", loc="left", weight="bold")


def _draw_curves(axes: Axes, title: str, curves: Curves) -> None:
    for engine, points in curves.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=engine)
    axes.set(xlabel="Recall at 10", ylabel="Queries a second", ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.locator_params(axis="x", nbins=4)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:,.0f}"))
    axes.set_title(title, loc="left", weight="bold")
    axes.legend(frameon=False)
