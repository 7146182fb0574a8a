import json
import os
import zipfile
from pathlib import Path

import faiss
import numpy as np
import pytest

from vecsearch import Index, VecsearchError, load

WORDS = ["the", "größe", "a\xa0b", "1999"]
VECTORS = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)


@pytest.fixture
def source(tmp_path):
    Index(WORDS, VECTORS).save(tmp_path / "source")
    return tmp_path / "source"


def originals(path):
    index = load(path)
    return np.array([index.vector(word) for word in index.words])


def test_index_then_info(cli, write, tmp_path, assert_holds):
    written = cli("index", write("a 3 4\nb 0 0\nc 1 0\n"), "-o", tmp_path / "saved", "--limit", 2, "--json")
    assert {"files": [str(tmp_path / "saved")], "words": 2}.items() <= json.loads(written.stdout).items()
    assert_holds(load(tmp_path / "saved"), "ab", [[3, 4], [0, 0]])
    facts = json.loads(cli("info", "-v", tmp_path / "saved", "--verify", "--json").stdout)
    expected = {
        "format": "saved index",
        "words": 2,
        "first_words": ["a", "b"],
        "zero_vectors": 1,
        "verified": True,
    }
    assert expected.items() <= facts.items()


def test_index_with_an_approximate_index(cli, tmp_path):
    def build(recall):
        cli("index", "--limit", 3000, "-o", tmp_path / "saved", "--approximate", "ivf", "--recall", recall)
        index = load(tmp_path / "saved")
        found, true = (index.nearest(index.words[:300], engine=engine).words for engine in ("ivf", "faiss"))
        return np.mean([len(set(one) & set(other)) for one, other in zip(found, true, strict=True)]) / 10

    assert build(0.5) < 0.9 < build(0.99)
    built = cli("index", "--limit", 500, "-o", tmp_path / "saved", "--approximate", "hnsw", "-k", 3, "--json")
    assert [(one["kind"], one["k"]) for one in json.loads(built.stdout)["approximate"]] == [("hnsw", 3)]
    assert cli("index", "-o", tmp_path / "saved", "--recall", 0.9).exit_code == 2


def test_info_on_the_sample_and_on_control_characters(cli, write):
    result = cli("info")
    assert "13,000" in result.stdout
    assert "sample" in result.stderr
    assert r"\x1b[31m" in cli("info", write("\x1b[31m 1 2\n")).stdout


def test_verify(cli, source, write):
    file = bytearray(source.read_bytes())
    file[file.index(b"IxFI") + 50] ^= 1
    damaged = write(file)
    assert cli("info", damaged).exit_code == 0
    for command in (["info", "--verify"], ["export", "-o", source.with_suffix(".txt")]):
        result = cli(*command, damaged)
        assert (result.exit_code, result.stdout) == (2, "")
        assert "'vectors' does not match its checksum" in result.stderr
    assert "no checksums" in cli("info", "--verify", write("a 1 2\n", "text")).stderr


def test_options_reach_the_readers(cli, write, tmp_path, corpus):
    def first_words(*arguments):
        return json.loads(cli("info", "--json", *arguments).stdout)["first_words"]

    assert first_words(write(b"caf\xe9 1 2\n"), "--vectors-encoding", "latin-1") == ["café"]
    np.save(tmp_path / "v.npy", np.eye(2))
    assert first_words(tmp_path / "v.npy", "--word-list", write("x\ny\n")) == ["x", "y"]
    doc2vec = pytest.importorskip("gensim.models.doc2vec")
    doc2vec.Doc2Vec([doc2vec.TaggedDocument(corpus[0], ["tag"])], min_count=1).save(str(tmp_path / "model"))
    assert "--allow-pickle" in cli("info", tmp_path / "model").stderr
    assert first_words(tmp_path / "model", "--allow-pickle", "--documents") == ["tag"]


@pytest.mark.parametrize(
    ("name", "option", "keywords"),
    [
        ("v.txt", [], {}),
        ("v.vec.gz", [], {}),
        ("v.bin", [], {"binary": True}),
        ("v.txt", ["--format", "binary"], {"binary": True}),
        ("v", ["--format", "glove"], {"no_header": True}),
    ],
)
def test_gensim_reads_exports(cli, source, tmp_path, name, option, keywords):
    cli("export", source, "-o", tmp_path / name, *option)
    keyed = pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format(
        tmp_path / name, **keywords
    )
    assert keyed.index_to_key == WORDS
    np.testing.assert_array_equal(keyed.vectors, originals(source))
    np.testing.assert_allclose(keyed.vectors, VECTORS, rtol=2e-7)


def test_text_export_brings_back_any_float32(cli, tmp_path):
    anywhere = np.random.default_rng(0).integers(0, 0x7F800000, 5000, dtype=np.uint32).view(np.float32)
    tens = (10.0 ** np.arange(-45, 39)).astype(np.float32)
    numbers = np.concatenate([anywhere, -tens, np.nextafter(tens, 0), np.nextafter(tens, np.inf)])
    Index(map(str, range(len(numbers))), numbers[:, None]).save(tmp_path / "source")
    cli("export", tmp_path / "source", "-o", tmp_path / "v.txt")
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "v.txt", np.float32, skiprows=1)[:, 1], numbers)


def test_numpy_and_faiss_read_exports(cli, source, tmp_path):
    cli("export", source, "-o", tmp_path / "v.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), originals(source))
    assert load(tmp_path / "v.npy").words == WORDS
    cli("export", source, "-o", tmp_path / "v.faiss")
    scores, rows = faiss.read_index(str(tmp_path / "v.faiss")).search(VECTORS, 1)
    np.testing.assert_allclose(scores[:, 0], np.linalg.norm(VECTORS, axis=1), rtol=1e-6)
    listed = (tmp_path / "v.faiss.words.txt").read_text("utf-8").split("\n")
    assert [listed[row] for row in rows[:, 0]] == WORDS


@pytest.mark.parametrize("suffix", [".txt", ".bin", ".npy"])
@pytest.mark.parametrize(
    "word", ["new york", "apollo 11", "version 2.5", "a\nb", " a", "", "a\tb", "\ud800"], ids=ascii
)
def test_an_export_reads_back_or_is_refused(cli, tmp_path, suffix, word):
    Index(["first", word, "last"], np.eye(3)).save(tmp_path / "source")
    output = tmp_path / f"v{suffix}"
    result = cli("export", tmp_path / "source", "-o", output)
    held = {
        ".txt": ["new york", "apollo 11", ""],
        ".bin": [""],
        ".npy": ["new york", "apollo 11", "version 2.5"],
    }
    if word in [*held[suffix], "a\tb"]:
        assert load(output).words == ["first", word, "last"]
    else:
        assert "cannot hold the word" in result.stderr
        assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_usage_errors(cli, source, tmp_path):
    assert "--format" in cli("export", source, "-o", tmp_path / "v.csv").stderr
    assert "once" in cli("info", source, "-v", source).stderr
    assert "Cannot write" in cli("index", source, "-o", tmp_path / "missing" / "saved").stderr


def test_no_command_overwrites_its_input(cli, write, tmp_path):
    text, words = write("a 1 2\n", "v.txt"), write("a\nb\n", "m.words.txt")
    other_words, side = write("c\nd\n", "list.txt"), write("", "v.txt.wv.vectors.npy")
    np.save(tmp_path / "m.npy", np.eye(2))
    (tmp_path / "link.txt").symlink_to(text)
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.write(text, "inner")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in (
        ["index", text, "-o", text],
        ["export", text, "-o", tmp_path / "link.txt"],
        ["export", text, "-o", side],
        ["index", tmp_path / "v.zip" / "inner", "-o", tmp_path / "v.zip"],
        ["export", tmp_path / "m.npy", "-o", words],
        ["export", tmp_path / "m.npy", "-o", tmp_path / "m", "--format", "npy"],
        ["export", tmp_path / "m.npy", "--word-list", other_words, "-o", other_words],
    ):
        result = cli(*arguments)
        assert (result.exit_code, "is an input of this command" in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


OTHERS = Index(list("abcd"), -VECTORS)
PAIRS = [("v.npy", "v.words.txt"), ("v.npy.gz", "v.words.txt"), ("v.faiss", "v.faiss.words.txt")]


@pytest.mark.parametrize(("name", "listing"), PAIRS)
@pytest.mark.parametrize("earlier", ["nothing", "the user's matrix", "an export"])
def test_an_export_keeps_a_word_list_that_the_user_wrote(
    cli, source, write, tmp_path, name, listing, earlier
):
    if earlier == "an export":
        OTHERS.export(tmp_path / name)
    elif earlier != "nothing":
        with (tmp_path / name).open("wb") as file:
            np.save(file, VECTORS)
    write("w\nx\ny\nz\n", listing)
    before = contents(tmp_path)
    result = cli("export", source, "-o", tmp_path / name)
    assert (result.exit_code, listing in result.stderr) == (2, True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "listing"), PAIRS)
def test_an_export_replaces_an_earlier_one(source, tmp_path, name, listing):
    for index in (OTHERS, OTHERS, load(source), load(source, limit=2)):
        index.export(tmp_path / name)
        assert (tmp_path / listing).read_text("utf-8").split("\n")[:-1] == index.words
    assert set(contents(tmp_path)) == {"source", name, listing}


def test_a_list_with_the_same_words_is_used_and_stays_the_users(source, write, tmp_path):
    written = write("a\nb\nc\nd\n", "v.words.txt").stat().st_mtime_ns
    OTHERS.export(tmp_path / "v.npy")
    assert (tmp_path / "v.words.txt").stat().st_mtime_ns == written
    with pytest.raises(VecsearchError, match="would replace"):
        load(source).export(tmp_path / "v.npy")
    assert load(tmp_path / "v.npy").words == OTHERS.words


@pytest.mark.parametrize(("first", "second"), [("m.npy", "m.npy.gz"), ("m.npy.xz", "m.npy"), ("m", "m.npy")])
def test_matrices_share_a_list_only_for_the_same_words(source, tmp_path, first, second):
    OTHERS.export(tmp_path / first, "npy")
    with pytest.raises(VecsearchError, match="takes its words from"):
        load(source).export(tmp_path / second)
    OTHERS.export(tmp_path / second)
    with pytest.raises(VecsearchError, match="takes its words from"):
        load(source).export(tmp_path / first, "npy")
    assert load(tmp_path / first).words == load(tmp_path / second).words == OTHERS.words


@pytest.mark.parametrize("step", range(5))
def test_a_failed_export_never_leaves_the_wrong_words(source, tmp_path, monkeypatch, step):
    path, index, calls = tmp_path / "v.npy", load(source), iter(range(99))
    OTHERS.export(path)
    before = contents(tmp_path)

    def failing(call):
        def attempt(*arguments):
            if next(calls) == step:
                raise OSError(28, "No space left on device")
            return call(*arguments)

        return attempt

    monkeypatch.setattr(os, "fsync", failing(os.fsync))
    monkeypatch.setattr(Path, "replace", failing(Path.replace))
    with pytest.raises(VecsearchError, match="No space"):
        index.export(path)
    assert contents(tmp_path) == before or set(contents(tmp_path)) == {"source", "v.npy"}


def test_a_saved_index_under_another_format_s_name_gets_a_note(cli, tmp_path):
    assert "despite its name" in cli("index", "--limit", 50, "-o", tmp_path / "vectors.txt").stderr
    assert "despite its name" not in cli("index", "--limit", 50, "-o", tmp_path / "vectors.vecsearch").stderr
