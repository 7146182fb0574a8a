"""Corpora as files, unknown numbers, and the apostrophes that people type."""

import gzip
import lzma
import tarfile

import numpy as np
import pytest

import vecsearch
from vecsearch import SentenceEncoder, SentenceIndex, VecsearchError

ORDERS = ["Order 48213 has shipped", "Order 99172 has shipped", "order 48213 has shipped."]


@pytest.fixture(autouse=True)
def text(tmp_path, monkeypatch, corpus):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(corpus))
    return path


@pytest.mark.parametrize("kind", [str, lambda path: path])
def test_a_bare_string_or_path_names_a_file(sample, corpus, text, kind):
    encoder = SentenceEncoder(sample, "sif", components=1)
    expected = encoder.fit_transform(corpus)
    assert np.array_equal(
        SentenceEncoder(sample, "sif", components=1).fit(kind(text)).encode(corpus), expected
    )
    assert np.array_equal(encoder.fit_transform(kind(text)), expected)
    assert np.array_equal(np.vstack(list(encoder.encode_stream(kind(text)))), expected)
    assert SentenceIndex(encoder, kind(text)).sentences == corpus


def test_text_in_place_of_a_path_is_refused(sample):
    with pytest.raises(VecsearchError, match="put it in a list"):
        SentenceEncoder(sample).fit("The cat sleeps.")


@pytest.mark.parametrize("packer", [gzip, lzma])
def test_compressed_input(cli, text, packer):
    text.with_name("packed").write_bytes(packer.compress(text.read_bytes()))
    for name in ("packed", "corpus.txt"):
        assert cli("encode", name, "-o", f"{name}.npy", "-w", "sif", "--fit", name).exit_code == 0
    assert np.array_equal(np.load("packed.npy"), np.load("corpus.txt.npy"))
    assert cli("find", "packed", "cat").stdout == cli("find", text, "cat").stdout != ""
    text.with_name("cut").write_bytes(packer.compress(text.read_bytes())[:-99])
    assert "cut short" in cli("encode", "cut", "-o", "cut.npy").stderr


@pytest.mark.parametrize("command", ["encode", "train"])
def test_a_tar_archive_is_no_text(cli, text, command):
    with tarfile.open("corpus.tar.gz", "w:gz") as archive:
        archive.add(text, text.name)
    result = cli(command, "corpus.tar.gz", "-o", "out")
    assert result.exit_code == 2 and "is an archive" in result.stderr


def test_train_notes_an_output_with_another_formats_name(cli, text):
    assert "despite its name" in cli("train", text, "-o", "vec.txt").stderr


def test_unknown_numbers_tell_lines_apart(sample):
    index = SentenceIndex(SentenceEncoder(sample), [*ORDERS, "ticket A48213", "ticket A99172"])
    assert index.duplicates(0.8).sentences == [(ORDERS[0], ORDERS[2])]
    assert index.coverage.unknown >= 5


def test_unknown_numbers_alone_give_zeros_in_any_batch(sample):
    sentences = ["48213", "", "cat 48213 dog", "qzxv 99172 55555", "cat dog", "cat 71717"]
    encoder, vectors = SentenceEncoder(sample), np.empty((6, sample.dimensions), np.float32)
    assert encoder._encode(sentences, vectors) == (6, 3, 5, 6)
    assert vectors.any(axis=1).tolist() == [False, False, True, False, True, True]
    fresh = SentenceEncoder(sample)
    for place in reversed(range(6)):
        assert np.array_equal(fresh.encode(sentences[place])[0], vectors[place])


def test_commands_report_the_unknown_share(cli):
    lines = "the cat qzxv sleeps\nthe cat qzxw sleeps\n"
    assert "2 of 8 (25.0%)" in cli("encode", "-", "-o", "out.npy", input=lines).stderr
    assert "2 of 8 (25.0%)" in cli("find", "-", "--duplicates", input=lines).stderr


@pytest.mark.parametrize("apostrophe", "\u00b4`\u02bc")
def test_apostrophes(sample, index_of, apostrophe):
    typed = "Don't take the man's 'dog'"
    for index in (sample, index_of("don't take the man dog don t s")):
        encoder = SentenceEncoder(index, "mean")
        assert encoder.known_words(typed.replace("'", apostrophe)) == encoder.known_words(typed)
    counts = vecsearch.count_contexts([f"Don{apostrophe}t go", "don't go"], min_count=1)
    assert sorted(counts.words) == ["don't", "go"]
