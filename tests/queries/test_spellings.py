import pytest

from vecsearch import Index


def test_exclude_leaves_out_every_spelling_and_candidates_adds_none():
    words = ["queen", "king", "King", "KING", "caf\u00e9", "Cafe\u0301", "man"]
    index = Index(words, [[1, row] for row in range(7)])
    assert index.nearest("queen", exclude=["king", "caf\u00e9", "absent"]).words == [["man"]]
    assert index.nearest("queen", candidates=["King", "MAN"]).words == [["King", "man"]]


@pytest.mark.parametrize(
    "key", ["cat_NOUN", "Cat_PROPN", "cat|NOUN", "cat-n", "cat.n.01", "/c/en/cat", "en:cat"]
)
@pytest.mark.parametrize("place", [0, 3])
def test_the_error_for_a_word_suggests_its_tagged_keys(key, place):
    words = ["bobcat_NOUN", "cat_food_NOUN", "/c/en/catalogue"]
    words.insert(place, key)
    with pytest.raises(KeyError) as error:
        Index(words, [[1]] * 4).nearest("cat")
    assert f"Did you mean {key!r}?" in str(error.value)
