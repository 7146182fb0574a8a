from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from vecsearch import Index, VecsearchError, compare_analogies, score_analogies, score_pairs
from vecsearch.evaluation.comparison import compare_pairs

PAIRS = 40
SHARED = [(f"s{i}", f"t{i}", f"s{j}", f"t{j}") for i in range(PAIRS) for j in range(PAIRS) if i != j]
ASKED_PAIR = np.array([int(question[2][1:]) for question in SHARED])


def random_index(words, seed=0):
    return Index(words, np.random.default_rng(seed).normal(size=(len(words), 8)))


def report_on(questions, without=()):
    words = sorted({word for question in questions for word in question} - set(without))
    return score_analogies(random_index(words), questions)


def with_outcomes(report, right):
    return replace(report, predictions=replace(report.predictions, ranks=np.asarray(right, np.int64)))


def test_only_common_questions_count():
    one, other = report_on(SHARED, ["s0"]), report_on(SHARED, ["t1"])
    comparison = compare_analogies(
        {"one": with_outcomes(one, ASKED_PAIR < 21), "other": with_outcomes(other, ASKED_PAIR < 2)}
    )
    assert (comparison.common, comparison.word_pairs) == (38 * 37, 38)
    assert [score.value for score in comparison.scores.values()] == [0.5, 0]
    gap, back = comparison.differences["one"]["other"], comparison.differences["other"]["one"]
    assert gap.is_significant and comparison.ranking == ["one", "other"]
    assert (gap.value, gap.low, gap.high) == pytest.approx((-back.value, -back.high, -back.low))


def test_the_interval_is_that_of_the_pairs_and_not_of_the_questions():
    score = compare_analogies([with_outcomes(report_on(SHARED), ASKED_PAIR % 2)]).scores["vectors"]
    assert score.high - score.low == pytest.approx(2 * 1.96 * np.sqrt(0.25 / PAIRS), rel=0.1)


def test_independent_questions_get_the_binomial_interval_and_mcnemars_test():
    report = report_on([tuple(f"{letter}{n}" for letter in "abcd") for n in range(600)])
    number = np.arange(600)
    one, other = with_outcomes(report, number < 300), with_outcomes(report, (number >= 60) & (number < 340))
    comparison = compare_analogies([one, other], resamples=4000)
    score = comparison.scores["vectors"]
    assert score.high - score.low == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 600), rel=0.07)
    p_value = comparison.differences["vectors"]["vectors (2)"].p_value
    assert p_value == pytest.approx(2 * stats.norm.sf(20 / np.sqrt(100)), rel=0.2)


def assert_intervals_and_tests_agree(comparison):
    for gaps in comparison.differences.values():
        for gap in gaps.values():
            assert gap.low <= gap.value <= gap.high
            assert (gap.low > 0 or gap.high < 0) == (gap.p_value < 0.05)


@example([set(), {0, 1, 2}], 0)
@example([set(), set(), set(range(PAIRS))], 0)
@given(st.lists(st.sets(st.integers(0, PAIRS - 1)), min_size=2, max_size=4), st.integers(0, 9))
def test_an_interval_leaves_out_zero_exactly_when_p_is_small(failed_pairs, seed):
    report = report_on(SHARED)
    models = [with_outcomes(report, ~np.isin(ASKED_PAIR, list(failed))) for failed in failed_pairs]
    assert_intervals_and_tests_agree(compare_analogies(models, resamples=200, seed=seed))


@given(st.integers(20, 60), st.integers(0, 1000))
def test_intervals_and_tests_agree_on_word_pairs(count, seed):
    words = [f"w{n}" for n in range(2 * count)]
    pairs = list(zip(words[::2], words[1::2], np.arange(count) % 7, strict=True))
    reports = [score_pairs(random_index(words, seed + n), pairs) for n in (0, 0, 1, 2, 3)]
    assert_intervals_and_tests_agree(compare_pairs(reports, resamples=200))


def test_a_gap_has_the_variance_that_shared_pairs_give_it():
    """Under Poisson(1) draws, the weights of questions that share s pairs have the covariance 2**s - 1."""
    report, random = report_on(SHARED), np.random.default_rng(0)
    one, other = (random.random(len(SHARED)) < random.uniform(low, 1, PAIRS)[ASKED_PAIR] for low in (0.3, 0))
    uses = np.array([[f"s{n}" in question for n in range(PAIRS)] for question in SHARED], float)
    gaps = one.astype(float) - other
    covariance = 2 ** (uses @ uses.T) - 1

    def z(supposed):
        return (gaps - supposed).sum() / np.sqrt((gaps - supposed) @ covariance @ (gaps - supposed))

    models = {"one": with_outcomes(report, one), "other": with_outcomes(report, other)}
    gap = compare_analogies(models).differences["one"]["other"]
    assert (z(gap.low), z(gap.high)) == pytest.approx((1.96, -1.96), rel=0.05)
    assert stats.norm.isf(gap.p_value / 2) == pytest.approx(z(0), rel=0.05)


def test_one_example_pair_for_all_questions_rules_nothing_out():
    report = report_on(SHARED[: PAIRS - 1])
    models = [with_outcomes(report, np.arange(PAIRS - 1) < count) for count in (10, 30)]
    gap = compare_analogies(models).differences["vectors"]["vectors (2)"]
    assert (gap.low, gap.high, gap.p_value) == (-1, 1, 1)


def test_intervals_cover_the_true_gap():
    report, random = report_on(SHARED), np.random.default_rng(0)
    covered = 0
    for _ in range(200):
        models = [with_outcomes(report, (random.random(PAIRS) < share)[ASKED_PAIR]) for share in (0.8, 0.5)]
        gap = compare_analogies(models, resamples=200).differences["vectors"]["vectors (2)"]
        covered += gap.low <= 0.3 <= gap.high
    assert 186 <= covered <= 199


def test_equally_good_models_seldom_differ():
    """A test over questions would call most of these pairs of models different."""
    report, random = report_on(SHARED), np.random.default_rng(0)
    alarms = 0
    for _ in range(100):
        models = {name: with_outcomes(report, (random.random(PAIRS) < 0.6)[ASKED_PAIR]) for name in "ab"}
        alarms += compare_analogies(models, resamples=200).differences["a"]["b"].is_significant
    assert alarms <= 8


def test_holm_seed_and_a_single_disagreement():
    report = report_on(SHARED)
    base = ASKED_PAIR < 20
    outcomes = {"a": base, "b": base | (np.arange(len(base)) == 30), "c": ASKED_PAIR < 12}
    models = {name: with_outcomes(report, right) for name, right in outcomes.items()}
    comparison = compare_analogies(models)
    tests = [comparison.differences[one][other] for one, other in ("ab", "ac", "bc")]
    assert tests[0].adjusted_p_value == tests[0].p_value > 0.3
    least = min(tests, key=lambda test: test.p_value)
    assert least.adjusted_p_value == pytest.approx(3 * least.p_value)
    assert comparison == compare_analogies(models) != compare_analogies(models, seed=1)


def test_refusals():
    few = SHARED[:1] + SHARED[-1:]
    for reports, message in [
        ([report_on(SHARED), report_on(SHARED[1:])], "same test set"),
        ([report_on(few, ["s0"]), report_on(few, ["s39"])], "No question"),
        ([random_index(["a"])], "score each model first"),
    ]:
        with pytest.raises(VecsearchError, match=message):
            compare_analogies(reports)


def test_word_pairs_agree_with_scipys_bootstrap():
    words = [f"w{n}" for n in range(400)]
    good, bad = random_index(words), random_index(words[2:], seed=1)
    noise = np.random.default_rng(2).normal(size=200)
    cosines = np.vecdot(good._embeddings.store.unit[::2], good._embeddings.store.unit[1::2])
    pairs = list(zip(words[::2], words[1::2], cosines + 0.3 * noise, strict=True))
    comparison = compare_pairs({"good": score_pairs(good, pairs), "bad": score_pairs(bad, pairs)})
    data = cosines[1:], (cosines + 0.3 * noise)[1:]
    theirs = stats.bootstrap(
        data,
        lambda x, y: stats.spearmanr(x, y)[0],
        paired=True,
        method="percentile",
        n_resamples=500,
        random_state=0,
    )
    score = comparison.scores["good"]
    assert (comparison.common, score.value) == (199, pytest.approx(stats.spearmanr(*data)[0]))
    assert (score.low, score.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.015)
    assert comparison.differences["bad"]["good"].is_significant
    error = stats.bootstrap(
        (*data, np.vecdot(bad._embeddings.store.unit[::2], bad._embeddings.store.unit[1::2])),
        lambda x, y, z: stats.spearmanr(x, y)[0] - stats.spearmanr(z, y)[0],
        paired=True,
        method="percentile",
        n_resamples=500,
        random_state=0,
    ).standard_error
    gap = comparison.differences["good"]["bad"]
    assert gap.high - gap.low == pytest.approx(2 * 1.96 * error, rel=0.1)
