"""Writes each question's prediction to a file that programs and spreadsheets can open."""

import csv
import io
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

from vecsearch.evaluation.report.summaries import Contest
from vecsearch.text.printable import printable

_TEXT_COLUMNS = ("model", "set", "section", "a", "b", "c", "expected", "predicted", "status")


def inert(text: str) -> str:
    """`text` in a form that no spreadsheet takes for a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text


def write_predictions(file: BinaryIO, name: str, contests: Sequence[Contest], k: int) -> None:
    """JSON lines or TSV where `name` ends so, and otherwise CSV."""
    suffix = Path(name).suffix.lower()
    reports = (item for contest in contests for item in contest.reports.items())
    outcomes = ((model, report, one) for model, report in reports for one in report.predictions)
    if suffix in (".jsonl", ".json"):
        for model, report, one in outcomes:
            record = {
                "model": model,
                "set": report.name,
                **one.to_dict(),
                "words_searched": report.candidates,
            }
            file.write(json.dumps(record).encode() + b"\n")
        return
    text, cell = io.TextIOWrapper(file, "utf-8", newline=""), cache(inert)
    delimiter, more = "\t" if suffix == ".tsv" else ",", ["candidates"] * (k > 1)
    # All text is quoted, so that a spreadsheet which splits at another character finds no formula inside it.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*_TEXT_COLUMNS, "score", "rank", "near_miss", *more, "words_searched"])
    for model, report, one in outcomes:
        question = one.section, one.a, one.b, one.c, "/".join(one.expected)
        texts = map(cell, (model, report.name, *question, one.predicted or "", one.status))
        row = [*texts, one.score and round(one.score, 6), one.rank, int(one.near_miss)]
        best = [inert(" ".join(one.candidates))] if more else []
        writer.writerow([*row, *best, report.candidates])
    text.detach()
