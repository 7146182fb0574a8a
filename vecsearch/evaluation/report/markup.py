"""Builds HTML in which every string that is not itself built here stays text."""

from html import escape

from vecsearch.text.printable import printable


class Html(str):
    """Markup, which is not escaped again."""


def joined(*parts: str) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(printable(part)) for part in parts))


def tag(name: str, *children: str, **attributes: object) -> Html:
    """`class_` stands for class, and `data_set` for data-set. An attribute that is None is left out."""
    given = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    written = "".join(f' {key}="{joined(str(value))}"' for key, value in given.items() if value is not None)
    return Html(f"<{name}{written}>{joined(*children)}</{name}>")


def note(*sentences: str) -> Html:
    return tag("p", " ".join(filter(None, sentences)), class_="note")
