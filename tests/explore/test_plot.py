import json
import sys
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.spatial.distance import pdist, squareform

import vecsearch
from vecsearch import Index, VecsearchError
from vecsearch.explore.drawing import COLOURS, draw
from vecsearch.explore.maps import map_words

FIELDS = ["hospital", "restaurant", "house"]


@pytest.fixture(scope="module")
def sample():
    return vecsearch.load()


def texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize("method", ["mds", "pca", "tsne"])
def test_planted_groups_come_out_as_clusters_and_lie_together(method):
    groups = np.arange(40) % 4
    vectors = np.eye(20)[groups] + np.random.default_rng(0).normal(scale=0.04, size=(40, 20))
    vectors[:, 4] = np.array([0, 0.5, 1, 1.5])[groups]
    found = map_words(Index(map(str, range(40)), vectors), list("0123"), k=9, method=method)
    assert found.clusters.tolist() == [int(word) % 4 for word in found.words]
    assert found.cluster_names == list("0123")
    assert found.chosen.tolist() == [True] * 4 + [False] * 36
    distances, same = squareform(pdist(found.points)), found.clusters[:, None] == found.clusters
    assert distances[same].mean() < distances[~same].mean() / 4


def test_semantic_fields_are_found_without_being_told_how_many(sample):
    fields = ["surgeon nurse hospital patient", "waiter menu restaurant chef", "door roof house bed"]
    found = map_words(sample, " ".join(fields).split(), k=0)
    assert found.clusters.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_equal_offsets_give_equal_arrows():
    bases = np.hstack([np.eye(5)[:3] * 0.8, np.zeros((3, 1))]) + np.eye(6)[3] * np.array(
        [[0.1], [0.5], [-0.3]]
    )
    bases /= np.linalg.norm(bases, axis=1, keepdims=True)
    offset = np.eye(6)[5]
    found = map_words(
        Index(list("abcABC"), np.vstack([bases - offset, bases + offset])),
        pairs=zip("abc", "ABC", strict=True),
    )
    arrows = np.array([found.points[end] - found.points[start] for start, end in found.arrows])
    np.testing.assert_allclose(arrows, [[np.sqrt(2), 0]] * 3, atol=1e-6)
    assert [found.words[end] for _, end in found.arrows] == list("ABC")
    spread = np.linalg.eigvalsh(np.cov(np.vstack([bases - offset, bases + offset]).T))
    assert found.variance_shown == pytest.approx(spread[-2:].sum() / spread.sum())
    assert found.arrow_cosine == pytest.approx(1)
    assert len(draw(found).axes[0].patches) == 3


def test_the_offset_layout_shows_the_relation_that_pca_misses(sample):
    pairs = [("man", "woman"), ("king", "queen"), ("uncle", "aunt"), ("prince", "princess")]
    true = [np.subtract(*(v / np.linalg.norm(v) for v in map(sample.vector, pair[::-1]))) for pair in pairs]
    across = np.abs(np.array(true) @ np.linalg.svd(true)[2][0])
    found, plain = map_words(sample, pairs=pairs), map_words(sample, pairs=pairs, method="pca")
    np.testing.assert_allclose(found.points[1::2, 0] - found.points[::2, 0], across, atol=1e-5)
    assert np.linalg.norm(plain.points[1::2] - plain.points[::2], axis=1).mean() < across.mean() / 2
    assert found.variance_shown < plain.variance_shown
    assert found.arrow_cosine == pytest.approx(1 - pdist(true, "cosine").mean(), abs=1e-5)


@pytest.mark.parametrize("case", ["crowded", "all in one place", "two words"])
@pytest.mark.parametrize("method", ["mds", "pca", "tsne"])
def test_labels_cover_nothing_and_lie_inside_the_picture(sample, case, method):
    if case == "crowded":
        found = map_words(sample, FIELDS, k=30, method=method)
    elif case == "two words":
        found = map_words(sample, "house", k=1, method=method)
    else:
        words = [f"{n}" + "long" * n for n in range(30)]
        found = map_words(Index(words, np.ones((30, 3))), words, method=method)
    figure = draw(found, "A title")
    (axes,) = figure.axes
    boxes = [artist.get_window_extent() for artist in [*axes.texts, axes.get_legend()] if artist]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    markers = axes.transData.transform(axes.collections[0].get_offsets())
    assert not any(box.count_contains(markers) for box in boxes)
    assert [label.get_color() for label in axes.texts[: len(found.words)]] == [
        COLOURS[c] for c in found.clusters
    ]


def test_png_and_svg(cli, sample, tmp_path):
    assert cli("plot", *FIELDS, "-o", tmp_path / "a.PNG").exit_code == 0
    pixels = {
        "#" + bytes(pixel).hex()
        for pixel in (imread(tmp_path / "a.PNG")[..., :3] * 255).round().astype(np.uint8).reshape(-1, 3)[::3]
    }
    assert pixels & set(COLOURS[:5]) == set(COLOURS[:3])
    for name in ("a.svg", "b.svg"):
        cli("plot", *FIELDS, "-o", tmp_path / name)
    assert set(texts(tmp_path / "a.svg")) >= {word for near in sample.nearest(FIELDS).words for word in near}
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()


def test_words_stay_text(cli, tmp_path):
    words = ["$x$", "<b>", "$\\frac$", "a&amp;b", "_under", "-->", "{0}", "bell\a", "odd\uffff", "中文"]
    Index(words, np.eye(10)).save(tmp_path / "index")
    usual = ("plot", "-v", tmp_path / "index", "--clusters=10", "--title", "$t$ <i>")
    assert "--font" in cli(*usual, "-o", tmp_path / "a.png", "$x$").stderr
    cli(*usual, "-o", tmp_path / "a.svg", "$x$")
    drawn = [text.strip() for text in texts(tmp_path / "a.svg")]
    assert [drawn.count(word) for word in [*words[:7], "bell\\x07", "odd\ufffd", "中文"]] == [2] * 10
    assert "$t$ <i>" in drawn


@pytest.mark.parametrize(
    ("option", "field"),
    [
        (["-k", 3], "words"),
        (["--restrict-vocab", 500], "words"),
        (["--clusters", 5], "clusters"),
        (["--method", "pca"], "points"),
        (["--method", "tsne"], "points"),
        (["-p", "man", "woman"], "arrows"),
    ],
)
def test_each_option_changes_the_map(cli, sample, tmp_path, option, field):
    result = cli("plot", *FIELDS, *option, "-o", tmp_path / "a.svg", "--json")
    assert json.loads(result.stdout)[field] != map_words(sample, FIELDS).to_dict()[field]


def test_the_font_is_used(cli, tmp_path):
    cli("plot", "house", "--font", "DejaVu Serif", "-o", tmp_path / "a.svg")
    assert "DejaVu Serif" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name more words"),
        (["house", "-k", 0], "at least two words"),
        (["house", "-k", 10**9], "at most 1,000 words"),
        (["house", "-k", 2, "--clusters", 4], "at most 3"),
        (["house", "--method", "offset"], "at least one pair"),
        (["hospitl"], "Did you mean 'hospital'"),
        (["house", "--font", "No Such Font"], "No font is called"),
        (["house", "-o", "a.jpg"], ".png or .svg"),
        (["house", "-v", "old.png"], "is an input"),
    ],
)
def test_bad_arguments_leave_the_old_picture(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.png").write_text("old")
    result = cli("plot", "-o", "old.png", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_layout_is_refused(sample):
    with pytest.raises(VecsearchError, match="method must be"):
        map_words(sample, "house", method="umap")


def test_without_matplotlib_the_message_names_the_extra(cli, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "vecsearch.explore.pictures")
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    result = cli("plot", "house", "-o", tmp_path / "a.png")
    assert result.exit_code == 2
    assert "vecsearch[plot]" in result.stderr


def test_k_with_pairs_alone_is_refused(cli, tmp_path):
    result = cli("plot", "-p", "man", "woman", "-k", 5, "-o", tmp_path / "plot.svg")
    assert result.exit_code == 2 and "-k adds neighbours" in result.stderr
