"""A Matplotlib figure -> a PNG or SVG file. The same figure gives the same bytes."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path

from vecsearch.errors import InputError, MissingPackageError
from vecsearch.runtime.files import PathLike, replacing

try:
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.font_manager import fontManager
except ImportError:
    raise MissingPackageError("Plotting", "plot") from None

log = logging.getLogger(__name__)

DPI = 144
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "vecsearch"}


def picture_kind(path: PathLike) -> str:
    kind = Path(path).suffix.lower()[1:]
    if kind not in ("png", "svg"):
        raise InputError(f"The name of a picture ends in .png or .svg, but {path} does not")
    return kind


def write_picture(path: PathLike, draw: Callable[[], Figure], font: str = "DejaVu Sans") -> None:
    """Write the figure that `draw` makes, in our style whatever the user's own settings."""
    if font not in (fonts := sorted(fontManager.get_font_names())):
        raise InputError(f"No font is called {font!r}. There are: {', '.join(fonts)}")
    style = _STYLE | {"font.family": [font, "DejaVu Sans", "sans-serif"]}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with replacing(path) as file:
            draw().savefig(file, format=picture_kind(path), dpi=DPI, metadata={"Date": None})
    if any("missing from" in str(warning.message) for warning in caught):
        log.warning("The font lacks some characters. vecsearch plot can use another, with --font.")
