"""What the analogy benchmarks share: a report's questions as the rows that peers take, and their answers."""

import numpy as np

from vecsearch.evaluation.matching import DEFAULT_VOCABULARY, Matches


def candidates(index):
    return index._embeddings.store.unit[:DEFAULT_VOCABULARY]


def triples(index, report):
    """The rows of a, b and c for each question that the report answered."""
    questions = report.predictions.questions
    rows = Matches(index._embeddings, report.protocol, questions.words).rows
    return rows[questions.inputs[report.predictions.answered]]


def agreement(index, report, found, chosen=slice(None)):
    """The share of a peer's best rows, for the `chosen` ones of the answered questions, that are ours."""
    ours = report.predictions.take(np.flatnonzero(report.predictions.answered)[chosen])
    theirs = index._embeddings.names.take(found[:, 0])
    return float(np.mean([one.predicted == word for one, word in zip(ours, theirs, strict=True)]))
