"""A map of words -> a Matplotlib figure."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from vecsearch.explore.labels import place_labels
from vecsearch.explore.maps import Doubles, WordMap
from vecsearch.explore.pictures import DPI
from vecsearch.text.printable import printable

# Dark enough to read as text on white. The first six stay apart under the common colour blindnesses.
COLOURS = [
    "#0b62a4",
    "#c8500a",
    "#00805e",
    "#a8327f",
    "#8a6d00",
    "#333333",
    "#6a4fc2",
    "#008c9e",
    "#b3202c",
    "#5c7f16",
]
_POINTS_AN_INCH = 72
_LEAST_AREA = 110_000
_AREA_A_LABEL = 8
"""The room that the points get, as a multiple of their labels' own area."""
_MARKER_RADIUS = 3.0
_MARKER_AREA, _CHOSEN_MARKER_AREA = 16, 34
_LONGEST_LABEL = 40
_MARGIN = 14.0
_BAND = 26.0
"""The height of the title and of the caption. Like all lengths here, in typographic points."""
_CAPTIONS = {
    "mds": "Multidimensional scaling: distances in the picture approximate cosine distances",
    "offset": "Projected with the arrows' main direction across: {:.0%} of these words' variance",
    "pca": "First two principal components: {:.0%} of these words' variance",
    "tsne": "t-SNE: near words are alike; the distances between groups mean little",
}


def draw(word_map: WordMap, title: str | None = None) -> Figure:
    """The figure, as large as its labels need. One unit of its axes is one typographic point."""
    figure = Figure(dpi=DPI)
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    colours = [COLOURS[cluster] for cluster in word_map.clusters]
    labels = [
        axes.text(
            0, 0, _label(word), color=colour, ha="center", va="center", weight="bold" if chosen else "normal"
        )
        for word, colour, chosen in zip(word_map.words, colours, word_map.chosen, strict=True)
    ]
    sizes = np.array([_size(label) for label in labels])
    points = _spread(word_map.points, area=max(_LEAST_AREA, _AREA_A_LABEL * sizes.prod(axis=1).sum()))
    arrows = points[np.array(word_map.arrows, np.int64).reshape(-1, 2)]
    centres = place_labels(points, sizes, _MARKER_RADIUS, arrows)
    for label, (x, y) in zip(labels, centres, strict=True):
        label.set_position((x, y))

    areas = np.where(word_map.chosen, _CHOSEN_MARKER_AREA, _MARKER_AREA)
    axes.scatter(points[:, 0], points[:, 1], s=areas, c=colours, linewidths=0, zorder=2)
    edges = np.clip(points, centres - sizes / 2, centres + sizes / 2)
    far = np.linalg.norm(edges - points, axis=1) > 3 * _MARKER_RADIUS
    leaders = list(np.stack([points, edges], axis=1)[far])
    axes.add_collection(LineCollection(leaders, colors="#b5b5b5", linewidths=0.6, zorder=1))
    for start, end in arrows:
        shape: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 12, "shrinkA": 4, "shrinkB": 4}
        axes.add_patch(FancyArrowPatch(start, end, color="#777777", linewidth=1, zorder=1, **shape))

    corners = np.concatenate([points, centres - sizes / 2, centres + sizes / 2])
    _frame(figure, axes, word_map, title, corners.min(axis=0), corners.max(axis=0))
    return figure


def _frame(
    figure: Figure, axes: Axes, word_map: WordMap, title: str | None, low: Doubles, high: Doubles
) -> None:
    """Add the title above, the key to the right and the caption below, and fit the figure around it all."""
    caption = _CAPTIONS[word_map.method].format(word_map.variance_shown)
    if word_map.arrow_cosine is not None:
        caption += f"\nMean cosine between the arrows, in all dimensions: {word_map.arrow_cosine:.2f}"
    low[1] -= _BAND + 10 * caption.count("\n")
    if len(word_map.cluster_names) > 1:
        dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in COLOURS]
        key = axes.legend(
            dots[: len(word_map.cluster_names)],
            [f" {_label(name)}" for name in word_map.cluster_names],  # A leading "_" would hide the entry.
            title="Clusters",
            loc="upper left",
            bbox_to_anchor=(high[0] + _MARGIN, high[1]),
            bbox_transform=axes.transData,
            borderaxespad=0,
            handletextpad=0,
            edgecolor="#dddddd",
        )
        width, height = _size(key)
        high[0] += _MARGIN + width
        low[1] = min(low[1], high[1] - height - 2 * _BAND)
    texts = [axes.text(low[0], low[1], caption, size=8, color="#666666")]
    if title:
        high[1] += _BAND + 6
        texts.append(axes.text(low[0], high[1], _label(title, 200), size=13, va="top"))
    high[0] = max(high[0], *(low[0] + _size(text)[0] for text in texts))
    low, high = low - _MARGIN, high + _MARGIN
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    figure.set_size_inches(*(high - low) / _POINTS_AN_INCH)


def _spread(points: Doubles, area: float) -> Doubles:
    """The points scaled to cover about `area`, by one factor for both axes so that angles stay true."""
    extent = np.ptp(points, axis=0)
    if extent.max() < 1e-6:
        return np.zeros_like(points)
    return points * float(np.sqrt(area / np.maximum(extent, extent.max() / 2).prod()))


def _size(artist: Any) -> Doubles:
    return np.asarray(artist.get_window_extent().size * _POINTS_AN_INCH / DPI)


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """`text` without the characters that XML forbids, and short enough to draw."""
    shown = re.sub("[\ufffe\uffff]", "\ufffd", printable(text[: longest + 1]))
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"
