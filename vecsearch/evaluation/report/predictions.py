"""Writes each question's prediction to a file that programs and spreadsheets can open."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

from vecsearch.evaluation.analogies.results import AnalogyReport, Prediction
from vecsearch.evaluation.report.contests import Contest
from vecsearch.text.printable import printable

_TEXT_COLUMNS = ("model", "set", "section", "a", "b", "c", "expected", "predicted", "status")


def inert(text: str) -> str:
    """`text` in a form that no spreadsheet takes for a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text


def _predictions(contests: Sequence[Contest[AnalogyReport]]) -> Iterator[tuple[str, str, int, Prediction]]:
    for contest in contests:
        for model, report in contest.reports.items():
            for prediction in report.predictions:
                yield model, contest.name, report.candidates, prediction


def write_predictions(file: BinaryIO, name: str, contests: Sequence[Contest[AnalogyReport]], k: int) -> None:
    """JSON lines or TSV where `name` ends so, and otherwise CSV."""
    suffix = Path(name).suffix.lower()
    if suffix in (".jsonl", ".json"):
        for model, test_set, searched, one in _predictions(contests):
            record = {"model": model, "set": test_set, **one.to_dict(), "words_searched": searched}
            file.write(json.dumps(record).encode() + b"\n")
        return
    text, cell = io.TextIOWrapper(file, "utf-8", newline=""), cache(inert)
    # All text is quoted, so that a spreadsheet which splits at another character finds no formula inside it.
    writer = csv.writer(
        text, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    writer.writerow(
        [*_TEXT_COLUMNS, "score", "rank", "near_miss", *["candidates"] * (k > 1), "words_searched"]
    )
    for model, test_set, searched, one in _predictions(contests):
        texts = (
            model,
            test_set,
            one.section,
            one.a,
            one.b,
            one.c,
            "/".join(one.expected),
            one.predicted or "",
            one.status,
        )
        row = [*map(cell, texts), one.score and round(one.score, 6), one.rank, int(one.near_miss)]
        writer.writerow([*row, inert(" ".join(one.candidates)), searched] if k > 1 else [*row, searched])
    text.detach()
