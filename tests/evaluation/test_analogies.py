import gc
import json
import pickle
import unicodedata
import weakref

import numpy as np
import pytest

import vecsearch
from vecsearch import Index, VecsearchError, score_analogies, score_pairs
from vecsearch.evaluation.analogies.word_forms import is_near_miss
from vecsearch.evaluation.readers.analogy_sets import BUILT_IN

ROYAL = {"man": (1, 0, 0), "king": (1, 1, 0), "woman": (0, 0, 1), "queen": (0, 1, 1), "pear": (1, -1, -1)}
QUESTION = ("man", "king", "woman", "queen")


def index_of(vectors):
    return Index(list(vectors), list(vectors.values()))


def test_the_sample_scores_as_in_gensim(tmp_path):
    models = pytest.importorskip("gensim.models")
    index = vecsearch.load()
    lines = BUILT_IN["google"].read_text().splitlines(keepends=True)
    path = tmp_path / "some.txt"
    path.write_text("".join(line for number, line in enumerate(lines) if line[0] == ":" or number % 20 == 0))
    theirs = models.KeyedVectors(index.dimensions)
    theirs.add_vectors(list(index.words), np.array(index._embeddings.store.unit))
    accuracy, sections = theirs.evaluate_word_analogies(str(path), restrict_vocab=12_500)
    report = score_analogies(index, path, restrict_vocab=12_500)
    assert report.accuracy == accuracy
    counts = {
        one["section"]: (len(one["correct"]), len(one["correct"] + one["incorrect"])) for one in sections[:-1]
    }
    assert {name: (tally.correct, tally.answered) for name, tally in report.sections.items()} == counts
    assert report.groups["syntactic"].correct == sum(n for name, (n, _) in counts.items() if "gram" in name)


def test_counts_and_predictions(tmp_path):
    path = tmp_path / "set.txt"
    path.write_text(": a\nman king woman queen\nman king woman pear\n: b\nman king woman empress\n")
    report = score_analogies(index_of(ROYAL), path)
    assert (report.correct, report.answered, report.total, report.unknown) == (1, 2, 3, 1)
    assert (report.accuracy, report.accuracy_over_all) == (1 / 2, 1 / 3)
    assert report.sections["b"].accuracy is None
    assert report.missing_words == ("empress",)
    assert [(one.status, one.predicted) for one in report.predictions] == [
        ("correct", "queen"),
        ("wrong", "queen"),
        ("unknown", None),
    ]
    assert report.predictions.wrong == report.predictions[1:2] == [report.predictions[-2]]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["sections"]["a"]["accuracy"] == 0.5
    assert list(pickle.loads(pickle.dumps(report)).predictions) == list(report.predictions)


def test_spellings():
    """The earliest stands for the word, any is right, and none of an input is a candidate."""
    vectors = {"Man": (1, 0, 0), "man": (0, -1, 0), **{word: ROYAL[word] for word in ("king", "woman")}}
    vectors |= {"WOMAN": (-0.3, 0.7, 1), "queen": (1, -1, -1), "Queen": (0, 1, 1), "other": (0, 1, 0.5)}
    index = index_of(vectors)
    for question in (QUESTION, [word.upper() for word in QUESTION]):
        assert [(one.predicted, one.correct) for one in score_analogies(index, [question]).predictions] == [
            ("Queen", True)
        ]
    exact = score_analogies(index, [("Man", *QUESTION[1:]), ("MAN", *QUESTION[1:])], case_sensitive=True)
    assert [(one.predicted, one.status) for one in exact.predictions] == [
        ("WOMAN", "wrong"),
        (None, "unknown"),
    ]


@pytest.mark.parametrize("case_sensitive", [False, True])
@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_composed(forms, case_sensitive):
    index = index_of({unicodedata.normalize(forms[0], word + "é"): vector for word, vector in ROYAL.items()})
    question = [unicodedata.normalize(forms[1], word + "é") for word in QUESTION]
    assert score_analogies(index, [question], case_sensitive=case_sensitive).correct == 1


def test_restrict_vocab_limits_questions_and_candidates():
    index = index_of({**ROYAL, "empress": (-0.3, 0.7, 1)})
    questions = [QUESTION, (*QUESTION[:3], "empress")]
    for size, statuses in [
        (5, ["correct", "unknown"]),
        (None, ["wrong", "correct"]),
        ("all", ["wrong", "correct"]),
    ]:
        assert [
            one.status for one in score_analogies(index, questions, restrict_vocab=size).predictions
        ] == statuses


def test_a_zero_vector_is_an_unknown_word():
    report = score_analogies(index_of({**ROYAL, "void": (0, 0, 0)}), [QUESTION, ("void", *QUESTION[1:])])
    assert (report.answered, report.missing_words) == (1, ("void",))


def test_bats_accepts_any_answer_and_sets_the_unanswerable_apart(tmp_path):
    (tmp_path / "r.txt").write_text("man\tking\nwoman\tempress/pear/queen\npear\tking/Pear\n")
    report = score_analogies(index_of(ROYAL), tmp_path)
    assert [(one.a, one.c, one.status) for one in report.predictions] == [
        ("man", "woman", "correct"),
        ("man", "pear", "self-answering"),
        ("woman", "man", "unknown"),
        ("woman", "pear", "unknown"),
        ("pear", "man", "self-answering"),
        ("pear", "woman", "correct"),
    ]
    assert (report.answered, report.unknown, report.self_answering, report.total) == (2, 2, 2, 6)
    assert score_analogies(index_of(ROYAL), tmp_path, keep_inputs=True).answered == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "3cos"}, "method must be one of"),
        ({"k": 0}, "k must be"),
        ({"restrict_vocab": 0}, "restrict_vocab must be"),
        ({"seed": 1}, "no effect on 3cosadd"),
        ({"engine": "hnsw"}, "engine must be one of"),
        ({"engine": "faiss", "method": "3cosmul"}, "Use auto"),
        ({"threads": 0}, "threads must be"),
        ({"restrict_vocab": 2}, "can answer no question.*'woman', 'queen'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(VecsearchError, match=message):
        score_analogies(index_of(ROYAL), [QUESTION], **options)


def test_a_report_does_not_keep_the_vectors():
    index = index_of(ROYAL)
    held = [weakref.ref(index._embeddings.store.first.image), weakref.ref(index._embeddings.names)]
    report = score_analogies(index, [QUESTION])
    del index
    gc.collect()
    assert [reference() for reference in held] == [None, None]
    assert report.predictions[0].predicted == "queen"


@pytest.mark.parametrize(
    "pair",
    [
        "walks/walked",
        "cities/city",
        "running/runs",
        "went/going",
        "mice/mouse",
        "women/woman",
        "bigger/biggest",
        "Dogs/dog's",
        "happier/happy",
        "caring/cared",
        "boxes/box",
        "better/best",
    ],
)
def test_near_misses(pair):
    one, other = pair.split("/")
    assert is_near_miss(one, ("x", other)) and is_near_miss(other, (one,))


@pytest.mark.parametrize(
    "pair", ["caring/cars", "king/queen", "ring/red", "university/universe", "princess/princes", "bed/bee"]
)
def test_other_words_are_no_near_misses(pair):
    one, other = pair.split("/")
    assert not is_near_miss(one, (other,))


# Correct / answered. A near-tie can move a count by one or two.
REFERENCE = {
    "googlenews-8000.bin": (4_686, 3_676, 3_772, 1_197, 454, None, None, None),
    "glove100.txt": (19_486, 12_372, 11_630, 6_541, 251, 4_046, 0.2975, 0.5327),
    "lg.bin": (18_454, 13_220, 13_537, 2_959, 875, 5_309, 0.4083, 0.7124),
}


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_values(request, data_folder, name):
    answered, added, multiplied, kept, reverse, msr, simlex, wordsim = REFERENCE[name]
    index = vecsearch.load(
        (request.getfixturevalue("vectors_folder") if msr else data_folder / "vectors") / name
    )
    runs = [({}, added), ({"method": "3cosmul"}, multiplied), ({"keep_inputs": True}, kept)]
    runs += [({"method": "reversed"}, reverse)]
    if not msr:
        runs += [({"method": "only-c"}, 2_030), ({"engine": "faiss"}, added)]
    for options, correct in runs:
        report = score_analogies(index, "google", **options)
        assert (report.correct, report.answered) == (pytest.approx(correct, abs=2), answered)
    if msr:
        report = score_analogies(index, data_folder / "analogy" / "msr")
        assert (report.correct, report.answered) == (pytest.approx(msr, abs=2), 7_000)
        assert score_pairs(index, "simlex999").spearman == pytest.approx(simlex, abs=1e-4)
        assert score_pairs(index, "wordsim353").spearman == pytest.approx(wordsim, abs=1e-4)
