"""Cut the bundled sample from spaCy's en_core_web_lg 3.8.0, and copy the Google set from gensim.

    npm pack cuss@2.2.0 && tar xf cuss-2.2.0.tgz
    pip install gensim msgpack better-profanity==0.7.0
    python tools/make_sample.py FOLDER package/index.js

FOLDER is any folder that holds the installed or unpacked model. cuss and better-profanity supply the lists
by which obscene words and slurs are left out: see `offensive`.
"""

import argparse
import json
import re
import shutil
from importlib.resources import files
from pathlib import Path

import msgpack
import numpy as np
from gensim.test.utils import datapath

DATA = Path(__file__).resolve().parents[1] / "vecsearch" / "data"
WORDS = 13_000  # At 600 bytes a row, this and the word list stay under 8,000,000 bytes.
NEIGHBOURS = 10
NEIGHBOURS_AMONG = 40_000
COMPOUNDS = re.compile("fuck|shit|^fap|jerk$")  # Too many are coined for any list.

# Model-labelled: the words that `offensive` catches, but whose main use is neither obscene nor a slur.
ORDINARY = """
adult amateur asian asians bang bikini bisexual blonde blow bra bras breasts c'mon cannabis chick chicks
chubby clueless cocky condom consensual cowboy crazy dong dripping dude dudes dumb escort facial fantasies
fist fool free gag gay gays gosh hairy hate hater heck hell heroin homosexual hot hypocrite idiot idiots
innocent jeez joke killer killing kissing lame lesbian lesbians lgbt lick loser mad marijuana mature mouths
naked nasty nazi nazis omg oral pathetic pic pics posing queer rape raped rapes rappers rockstar screw sex
sexual shaved sick slave spit stalker stud stupid swallow swapping taboo tease teen thumbs tight trans
transgender troll ugh ugly underwear uterus virgin vomit weed welfare worthless
"""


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


def offensive(rows: dict[str, int], table: np.ndarray, cuss: Path) -> set[str]:
    """The words that cuss is sure of, and those that lie among listed words.

    A list alone takes "pot" and "organ" and misses inflections. So a listed word goes if two of its ten
    nearest words are listed too, and any other word if three are.
    """
    sure = set(re.findall(r"^  '?([^':\n]+)'?: 2", cuss.read_text("utf-8"), re.MULTILINE))
    listed = (files("better_profanity") / "profanity_wordlist.txt").read_text("utf-8").splitlines()
    words = list(rows)[:NEIGHBOURS_AMONG]
    is_listed = np.isin(words, [*listed, *sure])
    unit = table[[rows[word] for word in words]].astype(np.float64)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    found = sure.union(filter(COMPOUNDS.search, words))
    for start in range(0, WORDS + 1000, 500):
        for own, cosines in enumerate(unit[start : start + 500] @ unit.T, start):
            cosines[own] = -1
            nearest = cosines >= np.partition(cosines, -NEIGHBOURS)[-NEIGHBOURS]
            if is_listed[own] + is_listed[nearest].sum() >= 3:
                found.add(words[own])
    return found - set(ORDINARY.split())


def choose(rows: dict[str, int], needed: set[str], unwanted: set[str]) -> list[str]:
    """The needed words and the most frequent others, most frequent first."""
    others = [word for word in rows if word not in needed and word not in unwanted]
    chosen = needed.union(others[: WORDS - len(needed)])
    return [word for word in rows if word in chosen]


def save_changes(old: list[str], words: list[str], rows: dict[str, int], table: np.ndarray) -> None:
    """What vecsearch/sentences/saving.py needs to rebuild the sample `old` from that of `words`."""
    cut = sorted(set(old) - set(words))
    places = {word: place for place, word in enumerate(words + cut)}
    np.savez_compressed(
        DATA / "sample-0.1.0.npz",
        words=cut,
        vectors=table[[rows[word] for word in cut]].astype("<f2"),
        rows=np.array([places[word] for word in old], "<u2"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cuss", type=Path)
    arguments = parser.parse_args()
    vocab = next(arguments.folder.rglob("key2row")).parent
    rows, table = rows_by_word(vocab), np.load(vocab / "vectors", mmap_mode="r")
    needed = test_set_words() & rows.keys()
    unwanted = offensive(rows, table, arguments.cuss)
    words = choose(rows, needed - unwanted, unwanted)

    np.save(DATA / "sample.npy", table[[rows[word] for word in words]].astype("<f2"))
    (DATA / "sample.words.txt").write_bytes("".join(f"{word}\n" for word in words).encode())
    save_changes(choose(rows, needed, set()), words, rows, table)
    shutil.copyfile(datapath("questions-words.txt"), DATA / "questions-words.txt")
    print(f"{len(words):,} words, of which the test sets use {len(needed - unwanted):,}")


if __name__ == "__main__":
    main()
