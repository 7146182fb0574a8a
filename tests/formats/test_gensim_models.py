import gzip
import pickle
import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecsearch import SentenceEncoder, VecsearchError, load
from vecsearch.store.subwords import Subwords

gensim = pytest.importorskip("gensim")
models = gensim.models
TRAINING = {"vector_size": 8, "min_count": 1, "epochs": 2, "workers": 1}
UNKNOWN = ["kingly", "größer", "日本", "🙂🙂", "x"]


def datapath(name):
    from gensim.test.utils import datapath

    return datapath(name)


@pytest.fixture(scope="module")
def fasttext(corpus):
    return models.FastText(corpus, bucket=97, min_n=2, max_n=4, **TRAINING)


@pytest.fixture
def fasttext_file(fasttext, tmp_path):
    models.fasttext.save_facebook_model(fasttext, str(tmp_path / "model"))
    return tmp_path / "model"


def assert_like(index, keyed, unknown=()):
    assert index.words == keyed.index_to_key
    for word in [*index.words, *unknown]:
        if word != "</s>":  # gensim gives it n-grams, and fastText does not.
            np.testing.assert_allclose(index.vector(word), keyed[word], rtol=1e-4, atol=1e-6)
    assert index._embeddings.counts.tolist() == [keyed.get_vecattr(word, "count") for word in index.words]


def test_fasttext_bin_also_after_saving(fasttext, fasttext_file, tmp_path):
    index = load(fasttext_file)
    index.save(tmp_path / "saved")
    for one in (index, load(tmp_path / "saved"), pickle.loads(pickle.dumps(index))):
        assert_like(one, fasttext.wv, UNKNOWN)
        assert one.nearest(["kingly"], k=3).words == [
            [word for word, _ in fasttext.wv.most_similar("kingly", topn=3)]
        ]
        assert SentenceEncoder(one).encode(["kingly"]).any()


def test_fasttext_bin_compressed_and_limited(fasttext, fasttext_file, write):
    index = load(write(gzip.compress(fasttext_file.read_bytes())), limit=4)
    assert index.words == fasttext.wv.index_to_key[:4]
    for word in (index.words[3], "kingly"):
        np.testing.assert_allclose(index.vector(word), fasttext.wv[word], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["lee_fasttext_new.bin", "crime-and-punishment.bin", "lee_fasttext.bin"])
def test_models_that_fasttext_itself_wrote(name):
    assert_like(load(datapath(name)), models.fasttext.load_facebook_vectors(datapath(name)), UNKNOWN[:3])


@pytest.mark.parametrize(
    ("encoding", "known", "unknown"),
    [
        ("cp1251", ["король", "ёж", "ещё"], "королёк"),
        ("cp866", ["король", "я"], "короли"),
        ("shift_jis", ["日本語"], "日本"),
        ("utf-8-sig", ["größe"], "größer"),
    ],
)
def test_subwords_are_hashed_from_the_files_bytes(write, tmp_path, encoding, known, unknown):
    def spelled(word):
        return word.encode(encoding.removesuffix("-sig"))

    def ngrams(word):
        letters = re.findall(rb"[^\x80-\xbf][\x80-\xbf]*", b"<%s>" % spelled(word))
        runs = [letters[at : at + size] for size in (2, 3, 4) for at in range(len(letters) - size + 1)]
        return [len(known) + models.fasttext.ft_hash_bytes(b"".join(run)) % 97 for run in runs]

    matrix = np.random.default_rng(0).normal(size=(len(known) + 97, 4)).astype(np.float32)
    settings = 793712314, 12, 4, 5, 5, 1, 5, 1, 2, 2, 97, 2, 4, 100, 1e-4, len(known), len(known), 0, 50, -1
    file = struct.pack("<14id3i2q", *settings)
    file += b"".join(spelled(word) + b"\0" + struct.pack("<qb", 10, 0) for word in known)
    index = load(
        write(file + struct.pack("<?qq", False, *matrix.shape) + matrix.tobytes()), encoding=encoding
    )
    index.save(tmp_path / "saved")
    for one in (index, load(tmp_path / "saved"), pickle.loads(pickle.dumps(index))):
        for row, word in enumerate(known):
            np.testing.assert_allclose(one.vector(word), matrix[[row, *ngrams(word)]].mean(0), atol=1e-6)
        np.testing.assert_allclose(one.vector(unknown), matrix[ngrams(unknown)].mean(0), atol=1e-6)
        if encoding != "utf-8-sig":
            with pytest.raises(KeyError):
                one.vector("🙂")


def test_fasttext_bin_matches_the_vec_file_that_fasttext_wrote():
    model, text = load(datapath("crime-and-punishment.bin")), load(datapath("crime-and-punishment.vec"))
    assert "</s>" in text.words
    for word in text.words:
        np.testing.assert_allclose(model.vector(word), text.vector(word), atol=1e-4)


def test_a_fasttext_model_without_ngrams(corpus, tmp_path):
    model = models.FastText(corpus, max_n=0, **TRAINING)
    models.fasttext.save_facebook_model(model, str(tmp_path / "model"))
    index = load(tmp_path / "model")
    assert_like(index, model.wv)
    with pytest.raises(KeyError):
        index.vector("kingly")


def test_faulty_fasttext_models(fasttext_file, read):
    whole = fasttext_file.read_bytes()
    for size, message in ((40, "cut short"), (130, "cut short"), (2000, "whole rows of the 97")):
        with pytest.raises(VecsearchError, match=message):
            read(whole[:size])
    with pytest.raises(VecsearchError, match="version 13"):
        read(whole[:4] + struct.pack("<i", 13) + whole[8:])
    with pytest.raises(VecsearchError, match="quantized"):
        read(whole[:84] + struct.pack("<q", 0) + whole[92:])


@given(st.lists(st.text(min_size=1, max_size=9), max_size=5), st.integers(1, 4), st.integers(0, 3))
def test_ngrams_hash_like_gensims(words, shortest, more):
    subwords = Subwords(np.eye(53, dtype=np.float32), shortest, shortest + more)
    for word, found in zip(words, subwords.sums(words)[0], strict=True):
        hashes = models.fasttext.ft_ngram_hashes(word, shortest, shortest + more, 53)
        np.testing.assert_array_equal(found, np.bincount(np.array(hashes, int), minlength=53))


@pytest.mark.parametrize("name", ["model", "model.gz"])
@pytest.mark.parametrize("separate", [0, 10**9])
@pytest.mark.parametrize("kind", ["Word2Vec", "KeyedVectors", "FastText", "FastTextKeyedVectors"])
def test_gensims_own_files(corpus, fasttext, tmp_path, kind, separate, name):
    model = fasttext if kind.startswith("FastText") else models.Word2Vec(corpus, **TRAINING)
    (model.wv if kind.endswith("Vectors") else model).save(str(tmp_path / name), sep_limit=separate)
    index = load(tmp_path / name, allow_pickle=True)
    assert_like(index, model.wv, UNKNOWN * (model is fasttext))
    assert index._embeddings.format == f"gensim {kind}"
    assert load(tmp_path / name, allow_pickle=True, limit=3).words == index.words[:3]


def test_doc2vec_words_or_documents(corpus, tmp_path, assert_holds):
    documents = [models.doc2vec.TaggedDocument(words, [number]) for number, words in enumerate(corpus)]
    model, path = models.Doc2Vec(documents, **TRAINING), str(tmp_path / "model")
    model.save(path)
    assert_like(load(path, allow_pickle=True), model.wv)
    assert_holds(load(path, allow_pickle=True, documents=True), map(str, range(60)), model.dv.vectors)
    models.Doc2Vec(documents, dm=0, **TRAINING).save(path)
    with pytest.raises(VecsearchError, match=r"never trained its word vectors.*--documents"):
        load(path, allow_pickle=True)


def test_invented_counts_and_empty_rows_are_left_out(write, tmp_path, assert_holds):
    keyed = models.KeyedVectors.load_word2vec_format(write("4 1\na 1\nb 2\na 3\nc 4\n"))
    keyed.save(str(tmp_path / "model"))
    index = load(tmp_path / "model", allow_pickle=True)
    assert_holds(index, "abc", [[1], [2], [4]])
    assert index._embeddings.counts is None
    with pytest.raises(VecsearchError, match="no document vectors"):
        load(tmp_path / "model", allow_pickle=True, documents=True)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_not_run_unless_allowed(read, tmp_path):
    file = pickle.dumps(Touch(tmp_path / "ran"))
    for content in (file, gzip.compress(file)):
        with pytest.raises(VecsearchError, match="--allow-pickle"):
            read(content)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(VecsearchError, match="gensim cannot load"):
        read(file, allow_pickle=True)
    assert (tmp_path / "ran").exists()


def test_a_missing_side_file_is_named(fasttext, tmp_path):
    fasttext.wv.save(str(tmp_path / "model"), sep_limit=0)
    (tmp_path / "model.vectors_ngrams.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"needs .*model\.vectors_ngrams\.npy"):
        load(tmp_path / "model", allow_pickle=True)


@pytest.fixture
def gensim_data(tmp_path, monkeypatch):
    """A data folder, and a downloader that knows one model and records what it is asked for."""
    from gensim import downloader

    fetched = []

    def download(name, return_path):
        assert return_path
        fetched.append(name)
        print("100% downloaded")
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit")
        (tmp_path / name / f"{name}.gz").write_bytes(gzip.compress(b"2 2\na 1 0\nb 0 1\n"))
        return str(tmp_path / name / f"{name}.gz")

    monkeypatch.setenv("GENSIM_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(downloader, "info", lambda: {"models": {"glove-2": {}}, "corpora": {"text8": {}}})
    monkeypatch.setattr(downloader, "load", download)
    return fetched


def test_a_gensim_name_is_downloaded_once(gensim_data, assert_holds, capsys):
    for _ in range(2):
        index = load("gensim:glove-2")
        assert_holds(index, "ab", np.eye(2))
    assert (gensim_data, index._embeddings.name, capsys.readouterr().out) == (
        ["glove-2"],
        "gensim:glove-2",
        "",
    )


@pytest.mark.parametrize(("name", "message"), [("text8", "It has: glove-2"), ("../x", "not the name")])
def test_a_gensim_name_must_be_a_model(gensim_data, name, message):
    with pytest.raises(VecsearchError, match=message):
        load(f"gensim:{name}")
    assert not gensim_data
