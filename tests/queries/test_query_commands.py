import json
import subprocess
import sys

import pytest

from vecsearch.cli import query

TOY = "5 2\nking 1 0\nQueen 0.9 0.1\nnew york 5 5\nbell\x07\x1b[31m 0 1\nfar -1 0\n"


def records(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy.txt").write_text(TOY)
    return tmp_path / "toy.txt"


def test_lines_hold_the_spelling_used_the_neighbour_and_the_score(cli, toy):
    assert (
        cli("nearest", "queen", "-k", 2, "-v", toy).stdout == "Queen\tking\t0.9939\nQueen\tnew york\t0.7809\n"
    )


def test_json_has_one_record_a_query(cli, sample):
    first, second = records(cli("nearest", "King", "paris", "--json"))
    expected = sample.nearest(["king", "paris"]).to_dict()
    assert (first["input"], first["query"], first["skipped"]) == ("King", "king", False)
    for field in "words", "ids", "scores":
        assert [first[field], second[field]] == expected[field]


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        (["-k", 3], lambda index: index.nearest("king", 3)),
        (["--threshold", 0.45], lambda index: index.nearest("king", threshold=0.45)),
        (["--restrict-vocab", 500], lambda index: index.nearest("king", restrict_vocab=500)),
        (
            ["--exclude", "kings", "--exclude", "Prince"],
            lambda i: i.nearest("king", exclude=["kings", "prince"]),
        ),
        (["--metric", "dot"], lambda index: index.nearest("king", metric="dot")),
        (["--plus", "woman", "--minus", "man"], lambda index: index.combine([["king", "woman"]], [["man"]])),
        (["--weighted", "man", "-0.5"], lambda index: index.combine([["king", ("man", -0.5)]])),
    ],
)
def test_options_are_those_of_the_python_calls(cli, sample, arguments, call):
    (record,) = records(cli("nearest", "king", "--json", *arguments))
    assert record["words"] == call(sample).words[0] != sample.nearest("king").words[0]


def test_l2_is_a_choice_of_metric(cli):
    assert "[cosine|dot|l2]" in cli("nearest", "--help").stdout


def test_lists_of_words_come_from_files(cli, tmp_path):
    (tmp_path / "in.txt").write_text("apple\nqueen\nprince\n")
    (tmp_path / "out.txt").write_text("prince\n")
    lists = "--candidates", tmp_path / "in.txt", "--exclude-file", tmp_path / "out.txt"
    assert records(cli("nearest", "king", "--json", *lists))[0]["words"] == ["queen", "apple"]


def test_analogy(cli, sample):
    assert cli("analogy", "man", "king", "woman").stdout.split()[:4] == ["man", "king", "woman", "queen"]
    (record,) = records(cli("analogy", "man", "king", "woman", "-k", 3, "--method", "3cosmul", "--json"))
    assert (
        record["scores"] == sample.analogy([("man", "king", "woman")], 3, method="3cosmul").scores[0].tolist()
    )


@pytest.mark.parametrize("text", ["king\nnew york\n", "\ufeffking\r\n\r\n new york\t", "king\rnew york\r"])
def test_a_file_and_standard_input_equal_arguments(cli, toy, tmp_path, text):
    (tmp_path / "q.txt").write_bytes(text.encode())
    expected = cli("nearest", "king", "new york", "-v", toy).stdout
    assert cli("nearest", "-f", tmp_path / "q.txt", "-v", toy).stdout == expected
    assert cli("nearest", "-v", toy, input=text.encode()).stdout == expected
    assert (
        cli(
            "nearest", "-", "-v", toy, "--encoding", "utf-16", input=text.lstrip("\ufeff").encode("utf-16")
        ).stdout
        == expected
    )


def test_tabs_keep_a_word_with_spaces_whole(cli, toy):
    found = records(cli("analogy", "-v", toy, "--json", input="king\tnew york\tfar\nking  queen\tfar\n"))
    assert [record["query"] for record in found] == [["king", "new york", "far"], ["king", "Queen", "far"]]


def test_batches_do_not_show_in_the_output(cli, sample, monkeypatch):
    text = "\n".join(sample.words[100:125])
    whole = cli("nearest", input=text).stdout
    monkeypatch.setattr(query, "_BATCH_QUERIES", 4)
    assert cli("nearest", input=text).stdout == whole
    assert len(whole.splitlines()) == 250


def test_skipped_queries_keep_their_place(cli):
    result = cli("nearest", "--unknown", "skip", "--json", input="king\nxqzzy\nparis\n")
    assert [(one["query"], len(one["words"])) for one in records(result)] == [
        ("king", 10),
        (None, 0),
        ("paris", 10),
    ]
    assert "Skipped 1 of 3" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["nearest", "kingg"], None, "Did you mean 'king'"),
        (["nearest"], "king\n\nkingg\n", "line 3: 'kingg'"),
        (["nearest"], b"caf\xe9\n", "--encoding"),
        (["nearest"], "king\n".encode("utf-16-le"), "utf-16"),
        (["nearest", "-f", "no-such-file"], None, "no-such-file"),
        (["nearest", "king", "-f", "words.txt"], None, "not both"),
        (["nearest", "--candidates", "-"], "king\n", "only one"),
        (["nearest", "king", "--engine", "hnsw"], None, "no hnsw index"),
        (["nearest", "king", "--threshold", "nan"], None, "finite"),
        (["analogy", "man", "king"], None, "three words"),
        (["analogy"], "man king woman\nman king woman queen\n", "line 2: expected 3 words"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, text, message):
    result = cli(*arguments, input=text)
    assert result.exit_code == 2
    assert message in result.stderr


def test_control_characters_stay_text(cli, toy):
    printed = cli("nearest", "king", "bell\x07\x1b[31m", "-v", toy).stdout
    assert printed.count(r"bell\x07\x1b[31m") == 5


@pytest.mark.skipif(sys.platform == "win32", reason="needs select and a pseudo-terminal")
class TestRealProcess:
    COMMAND = (sys.executable, "-m", "vecsearch", "nearest", "-k", "1")

    def test_each_line_is_answered_while_the_input_is_still_open(self):
        import select

        with subprocess.Popen(
            self.COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as process:
            for word, nearest in (b"king", b"kings"), (b"paris", b"france"):
                process.stdin.write(word + b"\n")
                assert select.select([process.stdout], [], [], 60)[0]
                assert process.stdout.readline().split()[:2] == [word, nearest]

    def test_a_terminal_gets_a_table(self):
        import os

        ours, theirs = os.openpty()
        subprocess.run([*self.COMMAND, "king"], stdout=theirs, check=True)
        shown = os.read(ours, 4096).decode()
        os.close(ours), os.close(theirs)
        assert "Score" in shown
        assert shown.split()[-3:] == ["king", "kings", "0.7876"]

    def test_a_closed_pipe_ends_quietly(self, sample, tmp_path):
        (tmp_path / "words.txt").write_text("\n".join(sample.words), encoding="utf-8")
        command = [*self.COMMAND, "-k", "20", "-f", tmp_path / "words.txt"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            process.stdout.close()
            assert "rror" not in process.stderr.read()
        assert process.returncode == 0
