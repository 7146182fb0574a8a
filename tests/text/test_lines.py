import gzip
import io
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecsearch import VecsearchError, count_contexts, load
from vecsearch.text import lines, streams


def lines_of(path, **keywords):
    return [line for block in lines.line_blocks(path, **keywords) for line in block]


@given(st.text("a語 \r\n\u2028", max_size=20), st.sampled_from(["utf-8", "utf-16"]), st.integers(1, 30))
def test_pieces_do_not_change_the_lines(tmp_path, monkeypatch, text, encoding, piece):
    monkeypatch.setattr(streams, "_PIECE", piece)
    (tmp_path / "text").write_bytes(text.encode(encoding))
    expected = [line.rstrip("\r") for line in text.split("\n" if "\n" in text else "\r")]
    with lines.open_text(tmp_path / "text", encoding) as file:
        assert file.read() == "\n".join(expected)
    assert lines_of(tmp_path / "text", encoding=encoding) == (expected if expected[-1] else expected[:-1])


def test_a_long_file_of_carriage_returns_is_not_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_PIECE", 4)
    monkeypatch.setattr(lines, "_LOOK_AHEAD", 10)
    (tmp_path / "text").write_bytes(b"ab\r" * 99 + b"c\n")
    assert lines_of(tmp_path / "text") == ["ab"] * 99 + ["c"]
    assert max(map(len, lines.text_pieces(tmp_path / "text"))) < 20


def test_every_input_keeps_a_stray_carriage_return_in_its_line(cli, tmp_path):
    (tmp_path / "words").write_bytes(b"a\rb\nc\n")
    (tmp_path / "matrix").write_text("0.5 1.5\n2.5 3.5\n")
    assert load(tmp_path / "matrix", word_list=tmp_path / "words").words == ["a\rb", "c"]
    assert count_contexts(tmp_path / "words").count("a", "b") == 1
    assert "Skipped 1 of 2" in cli("nearest", "--unknown", "skip", input=b"man\rking\nqueen\n").stderr


def test_compressed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"a\r\nb"))))
    assert lines_of("-") == ["a", "b"]
    assert not sys.stdin.closed


@pytest.mark.parametrize("piece", [2, 7])
@pytest.mark.parametrize(
    ("content", "keywords", "message"),
    [
        (b"a\nb\nc\0\n", {}, "line 3: a NUL"),
        (b"a\n123456789\nb\n", {"longest": 8}, "line 2: longer than 8"),
        (b"a\ncaf\xc3", {}, "not utf-8 text"),
        (b"a\n", {"encoding": "hex"}, "not a text encoding"),
    ],
)
def test_faults(tmp_path, monkeypatch, piece, content, keywords, message):
    monkeypatch.setattr(streams, "_PIECE", piece)
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(VecsearchError, match=message):
        lines_of(tmp_path / "text", **keywords)


def test_a_corpus_may_hold_a_stray_nul(tmp_path):
    (tmp_path / "text").write_bytes(b"one\0two three\n")
    assert count_contexts(tmp_path / "text").words == ["one", "two", "three"]
