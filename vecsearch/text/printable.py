"""Users' text in a form that a terminal or a picture only shows."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with the characters that a terminal would obey written as escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
