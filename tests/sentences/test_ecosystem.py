"""The encoder in scikit-learn and Dask."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from vecsearch import SentenceEncoder, VecsearchError

PETS = ["a cat sleeps", "the dog barks", "my puppy plays", "a kitten eats", "feed the rabbit", "horses run"]
MONEY = ["taxes rise", "the bank lends", "stocks fall", "pay the loan", "interest rates", "a budget deficit"]


def test_pipeline_and_grid_search(sample):
    pytest.importorskip("sklearn")
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(SentenceEncoder(sample), LogisticRegression())
    search = GridSearchCV(
        pipeline, {"sentenceencoder__weighting": ["auto", "tfidf"]}, cv=2, error_score="raise"
    )
    best = search.fit(PETS + MONEY, ["pets"] * 6 + ["money"] * 6).best_estimator_
    assert pickle.loads(pickle.dumps(best)).predict(["cats and dogs", "bank debt"]).tolist() == [
        "pets",
        "money",
    ]
    assert len(best[:1].get_feature_names_out()) == 300
    assert "SentenceEncoder" in repr(best)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_in_a_pipeline(sample, output):
    library, sklearn = pytest.importorskip(output), pytest.importorskip("sklearn")
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler

    pipeline = make_pipeline(SentenceEncoder(sample, "tfidf"), MaxAbsScaler())
    expected = pipeline.fit_transform(PETS)
    pipeline = pickle.loads(pickle.dumps(sklearn.clone(pipeline.set_output(transform=output))))
    for frame in (pipeline.fit_transform(PETS), pipeline.transform(PETS)):
        assert isinstance(frame, library.DataFrame)
        assert list(frame.columns) == [f"sentenceencoder{column}" for column in range(300)]
        np.testing.assert_allclose(frame.to_numpy(), expected, atol=1e-6)
    assert pipeline[0].transform(PETS).to_numpy().dtype == np.float32


def test_set_output_comes_before_the_global_configuration(sample):
    pandas, sklearn = pytest.importorskip("pandas"), pytest.importorskip("sklearn")
    encoder, texts = SentenceEncoder(sample), pandas.Series(PETS, index=list("uvwxyz"))
    with sklearn.config_context(transform_output="pandas"):
        for frame in (encoder.transform(texts), encoder.fit_transform(texts)):
            assert frame.loc["w"].tolist() == encoder.encode(PETS[2])[0].tolist()
        encoder.set_output(transform="default").set_params(threads=1).set_output()
        assert isinstance(encoder.transform(texts), np.ndarray)
    with pytest.raises(VecsearchError, match="transform must be one of"):
        encoder.set_output(transform="arrow")


def test_a_clone_shares_the_index_and_forgets_the_fit(sample, corpus):
    clone = pytest.importorskip("sklearn.base").clone
    encoder = SentenceEncoder(sample, "sif", smoothing=0.01).fit(corpus)
    twin = clone(encoder)
    assert twin.index is sample
    assert twin.get_params() == encoder.get_params()
    assert (twin.transform(corpus) == SentenceEncoder(sample, "sif", smoothing=0.01).encode(corpus)).all()
    assert (twin.transform(corpus) != encoder.transform(corpus)).any()


def test_set_params(sample):
    encoder = SentenceEncoder(sample)
    encoder.encode("cat")
    np.testing.assert_allclose(encoder.set_params(weighting="mean").encode("cat")[0], sample.vector("cat"))
    with pytest.raises(VecsearchError, match="no option colour"):
        encoder.set_params(colour=1)


def test_the_manuals_dask_example_on_a_local_cluster(sample, corpus, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    page = (Path(__file__).parents[2] / "docs" / "sentences.md").read_text(encoding="utf-8")
    (example,) = (
        code for code in re.findall(r"```python notest\n(.*?)```", page, re.DOTALL) if "dask" in code
    )
    monkeypatch.chdir(tmp_path)
    sample.save("news.vecsearch")
    Path("corpus").mkdir()
    for part in range(3):
        Path(f"corpus/{part}.txt").write_text(
            "\n".join(corpus[200 * part : 200 * part + 200]), encoding="utf-8"
        )
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster):
        exec(example, {})
    found = np.vstack([np.load(f"vectors-{part}.npy") for part in range(3)])
    assert (found == SentenceEncoder(sample).encode(corpus)).all()


@pytest.mark.parametrize(
    ("components", "change", "kept"),
    [
        (1, {"threads": 1}, True),
        (1, {"pooling": "mean+max"}, True),
        (1, {"weighting": "sif", "smoothing": 0.001}, True),
        (0, {"smoothing": 0.1}, True),
        (1, {"smoothing": 0.1}, False),
        (1, {"components": 2}, False),
        (0, {"phrases": False}, False),
        (0, {"counts": {"the": 5, "cat": 1}}, False),
    ],
    ids=str,
)
def test_set_params_drops_only_a_fit_that_it_changes(sample, corpus, components, change, kept):
    options = {"weighting": "sif", "components": components}
    changed = SentenceEncoder(sample, **options).fit(corpus).set_params(**change)
    fresh = SentenceEncoder(sample, **options | change)
    assert (changed.encode(corpus) == (fresh.fit(corpus) if kept else fresh).encode(corpus)).all()
