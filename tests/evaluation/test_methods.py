"""Every method and option against a plain float64 statement of it, one question at a time."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from vecsearch import Index, VecsearchError, score_analogies
from vecsearch.evaluation.analogies import methods
from vecsearch.evaluation.analogies.protocol import METHODS

PAIRS = 9
RELATIONS = {name: [(f"{name}{n}", f"{name}{n}s") for n in range(PAIRS)] for name in ("p", "q")}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Noisy offsets among other words, with second spellings that lie close to the first."""
    random = np.random.default_rng(1)
    vectors = {}
    for pairs in RELATIONS.values():
        offset = random.normal(size=25)
        for source, target in pairs:
            vectors[source] = random.normal(size=25)
            vectors[target] = 0.7 * vectors[source] + 0.6 * offset + 0.7 * random.normal(size=25)
    vectors |= {
        word.upper(): vector + 0.3 * random.normal(size=25) for word, vector in list(vectors.items())[::3]
    }
    vectors |= {f"other{n}": random.normal(size=25) for n in range(400)}
    path = tmp_path_factory.mktemp("set") / "questions.txt"
    with path.open("w") as file:
        for name, pairs in RELATIONS.items():
            print(":", name, file=file)
            file.writelines(" ".join(one + other) + "\n" for one in pairs for other in pairs if one != other)
    matrix = np.array(list(vectors.values()))
    return Index(list(vectors), matrix), path, matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def plain_scores(method, unit, rows, question, classifiers):
    a, b, c = (unit[rows[word]] for word in (question.a, question.b, question.c))
    others = [(rows[x], rows[y]) for x, y in RELATIONS[question.section] if x != question.c]
    sources, targets = unit[np.array(others).T]
    if method == "3cosmul":
        return (1 + unit @ b) / 2 * (1 + unit @ c) / 2 / ((1 + unit @ a) / 2 + 1e-6)
    if method == "pair-direction":
        return (unit - c) @ (b - a) / np.linalg.norm(b - a) / np.linalg.norm(unit - c, axis=1).clip(1e-3)
    if method == "lrcos":
        if question.c not in classifiers:
            noise = unit[np.random.default_rng(0).integers(len(unit), size=PAIRS)]
            samples = np.concatenate((targets, sources, noise))
            model = LogisticRegression(class_weight="balanced", tol=1e-10)
            classifiers[question.c] = model.fit(samples, np.arange(len(samples)) < len(targets))
        return classifiers[question.c].predict_proba(unit)[:, 1] * (unit @ c)
    average = c + (targets - sources).mean(axis=0)
    query = {"3cosadd": b - a + c, "reversed": a - b + c, "only-c": c, "3cosavg": average}[method]
    return unit @ query / np.linalg.norm(query)


CASES = [(method, engine, {"k": 3}) for method in METHODS for engine in ("auto", "screen")]
CASES += [(method, "faiss", {}) for method in ("3cosadd", "3cosavg", "only-c", "reversed")]
CASES += [(method, "auto", {"keep_inputs": True, "k": 2}) for method in METHODS]
CASES += [(method, "auto", {"case_sensitive": True}) for method in ("3cosadd", "3cosavg")]
CASES += [(method, "auto", {"restrict_vocab": 40, "k": 500}) for method in ("3cosmul", "lrcos")]


@pytest.mark.parametrize(("method", "engine", "options"), CASES, ids=str)
def test_agrees_with_float64(world, method, engine, options):
    index, path, unit = world
    unit = unit[: options.get("restrict_vocab")]
    words = list(index.words)[: len(unit)]
    rows = {word: row for row, word in enumerate(words)}
    same = str if options.get("case_sensitive") else str.lower
    report = score_analogies(index, path, method=method, engine=engine, **options)
    ranks, classifiers = [], {}
    for question in report.predictions:
        scores = plain_scores(method, unit, rows, question, classifiers)
        inputs = () if options.get("keep_inputs") else (question.a, question.b, question.c)
        order = [row for row in np.argsort(-scores) if same(words[row]) not in inputs][: options.get("k", 1)]
        assert question.candidates == tuple(words[row] for row in order)
        assert question.score == pytest.approx(scores[order[0]], rel=1e-4, abs=1e-5)
        right = [place for place, row in enumerate(order, 1) if (same(words[row]),) == question.expected]
        assert question.rank == (right[0] if right else None)
        ranks += right[:1]
    assert report.answered == report.total == 2 * PAIRS * (PAIRS - 1)
    assert (report.correct, report.correct_at_1) == (len(ranks), ranks.count(1))
    assert report.mrr == pytest.approx(sum(1 / rank for rank in ranks) / report.answered)


@pytest.mark.parametrize("method", ["3cosavg", "lrcos"])
def test_the_pair_that_is_asked_is_not_learned(world, method):
    index = world[0]

    def answers(target):
        pairs = [("p0", target), *RELATIONS["p"][1:]]
        report = score_analogies(index, [(*pairs[n], *pairs[0]) for n in range(1, PAIRS)], method=method)
        return [(one.predicted, pytest.approx(one.score, abs=1e-5)) for one in report.predictions]

    assert answers("p0s") == [(word, score.expected) for word, score in answers("other7")]


def test_the_seed_changes_lrcos_and_repeats(world):
    index, path, _ = world
    one, again, other = (score_analogies(index, path, method="lrcos", seed=seed) for seed in (3, 3, 4))
    assert list(one.predictions) == list(again.predictions) != list(other.predictions)


@pytest.mark.parametrize("method", ["pair-direction", "3cosavg", "lrcos"])
def test_a_question_without_a_direction_is_wrong(world, method):
    report = score_analogies(world[0], [("p0", "p0", "p0", "p1")], method=method)
    assert (report.answered, report.correct, report.predictions[0].predicted) == (1, 0, None)


def test_lrcos_refuses_a_huge_relation(world, monkeypatch):
    monkeypatch.setattr(methods, "MAX_LRCOS_PAIRS", PAIRS - 1)
    with pytest.raises(VecsearchError, match="at most 8 pairs"):
        score_analogies(*world[:2], method="lrcos")
