"""What results call models and sets."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path


def distinct_names(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For tables: as few of the paths' last parts as tell them all apart."""
    parts = {path: Path(path).parts for path in paths}
    for depth in range(1, max(map(len, parts.values()), default=0)):
        short = {path: str(Path(*own[-depth:])) for path, own in parts.items()}
        if len(set(short.values())) == len(short):
            return short
    return {path: path for path in parts}


def without_folders(message: str, paths: Iterable[str]) -> str:
    """For a page, which gets shared and should not show where its files lay."""
    for path, short in sorted(short_names(paths).items(), key=lambda item: -len(item[0])):
        message = message.replace(path, short).replace(str(Path(path)), short)
    return message
