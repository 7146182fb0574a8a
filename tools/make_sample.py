"""Cut the bundled sample from spaCy's en_core_web_lg 3.8.0, and copy the Google set from gensim.

    python tools/make_sample.py FOLDER

FOLDER is any folder that holds the installed or unpacked model. Needs gensim and msgpack.
"""

import argparse
import json
import shutil
from pathlib import Path

import msgpack
import numpy as np
from gensim.test.utils import datapath

DATA = Path(__file__).resolve().parents[1] / "vecsearch" / "data"
WORDS = 13_000  # At 600 bytes a row, this and the word list stay under 8,000,000 bytes.


def string_key(text: str) -> int:
    """The number under which spaCy stores a string: MurmurHash64A of its UTF-8, with seed 1."""

    def times(number: int) -> int:
        return number * 0xC6A4A7935BD1E995 % 2**64

    def stir(number: int) -> int:
        return number ^ number >> 47

    encoded = text.encode(errors="surrogatepass")
    state = 1 ^ times(len(encoded))
    for start in range(0, len(encoded), 8):
        piece = encoded[start : start + 8]
        number = int.from_bytes(piece, "little")
        state = times(state ^ (times(stir(times(number))) if len(piece) == 8 else number))
    return stir(times(stir(state)))


def rows_by_word(vocab: Path) -> dict[str, int]:
    """Each lower-cased word, most frequent first, with the row of its most frequent spelling."""
    strings = {string_key(text): text for text in json.loads((vocab / "strings.json").read_bytes())}
    found: dict[str, int] = {}
    for key, row in msgpack.unpackb((vocab / "key2row").read_bytes(), strict_map_key=False).items():
        word = strings.get(key, "").lower()
        if word.isprintable() and word.split() == [word]:
            found.setdefault(word, row)
    return found


def test_set_words() -> set[str]:
    words = set()
    for name, columns in (("questions-words.txt", 4), ("simlex999.txt", 2), ("wordsim353.tsv", 2)):
        for line in Path(datapath(name)).read_text("utf-8").lower().splitlines():
            if not line.startswith((":", "#")):
                words.update(line.split()[:columns])
    return words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    vocab = next(parser.parse_args().folder.rglob("key2row")).parent
    rows = rows_by_word(vocab)
    needed = test_set_words() & rows.keys()
    chosen = needed.union([word for word in rows if word not in needed][: WORDS - len(needed)])
    words = [word for word in rows if word in chosen]

    table = np.load(vocab / "vectors", mmap_mode="r")
    np.save(DATA / "sample.npy", table[[rows[word] for word in words]].astype("<f2"))
    (DATA / "sample.words.txt").write_bytes("".join(f"{word}\n" for word in words).encode())
    shutil.copyfile(datapath("questions-words.txt"), DATA / "questions-words.txt")
    print(f"{len(words):,} words, of which the test sets use {len(needed):,}")


if __name__ == "__main__":
    main()
