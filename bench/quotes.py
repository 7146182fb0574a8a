"""What the user pages quote from bench/results/: figures within sentences, short tables, and the README's chart.

A function named `x` that is marked `@quoted` fills `<!--x-->...<!--/-->` in a sentence if it returns text, and the
region `<!-- figures x -->` if it returns rows. Rows are picked by a regular expression on their first cell.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from parts import kept_result

Row = dict[str, str]
QUOTES: dict[str, Callable[[], str | list[Row]]] = {}
FILES = {"minilm.npy": "Sentences", "xlmr.npy": "Tokens", "lg.bin": "Words"}
BATCHES = {"1 query": 1, "4,096 queries": 4096}
APPROXIMATE, APPROXIMATE_FILES, RECALLS = "approximate:peers", ("minilm.npy", "lg.bin"), ("0.95", "0.99")
OUR_OTHER_ENGINE = re.compile("Our |`engine=")
"""Matches the columns of a race that are no peers."""
CLEAR_LOSS = 0.9
"""The speed-up below which a peer counts as faster. Runs differ by about a tenth."""


def quoted(function: Callable[[], Any]) -> Callable[[], Any]:
    QUOTES[function.__name__] = function
    return function


def kept(key: str) -> Any:
    if result := kept_result(key):
        return result
    raise LookupError(f"run python bench/figures.py {key}")


def rows(key: str, first_cell: str = "") -> list[Row]:
    """The rows of SCRIPT:PART whose first cell matches."""
    if found := [row for row in kept(key)["rows"] if re.search(first_cell, next(iter(row.values())))]:
        return found
    raise LookupError(f"{key} has no row that matches {first_cell!r}")


def cell(key: str, first_cell: str, column: str) -> str:
    found = rows(key, first_cell)
    return next((row for row in found if column in row), found[0])[column]


def value(text: str) -> float:
    """The number that a cell starts with. A time is in seconds."""
    digits, unit = re.match(r"\**([\d,.]+) ?(ms|µs)?", text).groups()
    return float(digits.replace(",", "")) * {"ms": 1e-3, "µs": 1e-6, None: 1}[unit]


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:#.2g}×"


def fastest_peer(row: Row) -> tuple[str, str]:
    """The name and the time of the peer that a race's speed-up is against."""
    columns = list(row)
    peer = min(columns[2 : columns.index("Speed-up")], key=lambda name: value(row[name]))
    return row.get("Peer", peer), row[peer]


def against_peers(races: list[Row]) -> list[Row]:
    races = [row for row in races if {"vecsearch", "Speed-up"} <= row.keys()]
    return [row for row in races if not OUR_OTHER_ENGINE.match(fastest_peer(row)[0])]


def speed_up(row: Row) -> float:
    return value(row["Speed-up"])


def race(job: str, row: Row) -> Row:
    return {"Job": job, "vecsearch": row["vecsearch"], "Peer": "{}: {}".format(*fastest_peer(row))}


@quoted
def machine() -> str:
    return "{threads} cores of an {processor}".format(**kept("exact:queries")["machine"])


@quoted
def over_faiss() -> str:
    ratios = [value(row["FAISS"]) / value(row["vecsearch"]) for row in rows("exact:queries", "queries")]
    return f"{math.floor(min(ratios))} to {max(ratios):.0f}"


@quoted
def codes_share() -> str:
    return f"{max(value(row['Held']) for row in rows('exact:preparing')):.0%}"


@quoted
def warming() -> str:
    return times(max(value(row["Second"]) / value(row["Third"]) for row in rows("exact:preparing")))


@quoted
def avx2() -> str:
    ratios = [speed_up(row) for row in rows("sweep:paths", "^avx2")]
    return f"{times(min(ratios))} to {times(max(ratios))}"


@quoted
def compiling() -> str:
    first, later = (value(cell("vectors:first_batch", job, "vecsearch")) for job in ("very first", "new"))
    return f"{first - later:.0f} s"


@quoted
def exact() -> list[Row]:
    def against_the_best(name: str, batch: str) -> str:
        (row,) = rows("exact:queries", f"{name}`, {batch}")
        return f"{row['vecsearch']}, **{times(speed_up(row))}**"

    batches = "1 query", "16 queries", "4,096 queries"
    return [
        {"Vectors": label, **{batch: against_the_best(name, batch) for batch in batches}}
        for name, label in FILES.items()
    ]


@quoted
def gains() -> list[Row]:
    jobs = {
        "The sentences' k-NN graph": rows("exact:graphs", "minilm.*graph")[0],
        "Their near-duplicates": rows("exact:graphs", "minilm.*pairs")[0],
        "`NearestNeighbors`, 4,096 queries": rows("vectors:metrics", "NearestNeighbors.*l2")[-1],
        "512 queries on 3 million words": rows("sweep:huge", "512")[0],
        "19,544 analogies": rows("analogies:google", "19,544")[0],
        "The same": rows("analogies:google", "19,544")[-1],
        "Loading GloVe's text": rows("loading:reading", "glove")[0],
        "A saved index, to its first answer": rows("loading:opening", "^Open and")[0],
        "Encoding 200,000 sentences": rows("sentences:encoding", "real")[0],
        "Counting contexts in 5 million words": rows("corpus:counting")[0],
    }
    return [{**race(job, row), "Speed-up": times(speed_up(row))} for job, row in jobs.items()]


@quoted
def analogies_time() -> str:
    return cell("analogies:google", "19,544", "vecsearch")


@quoted
def gensim_time() -> str:
    return cell("analogies:google", "19,544", "gensim")


def approximate_races(name: str, batch: str, recall: str = RECALLS[0]) -> list[Row]:
    return against_peers(rows(APPROXIMATE, f"{name}`, {batch}.*{recall}$"))


@quoted
def approximate() -> list[Row]:
    def against_the_best(name: str, batch: str, recall: str) -> str:
        row = min(approximate_races(name, batch, recall), key=speed_up)
        return f"{row['vecsearch']}, **{times(speed_up(row))}** {fastest_peer(row)[0]}"

    return [
        {
            "Vectors": FILES[name],
            "Recall": recall,
            **{one: against_the_best(name, one, recall) for one in BATCHES},
        }
        for name in APPROXIMATE_FILES
        for recall in RECALLS
    ]


@quoted
def approximate_losses() -> str:
    def either(names: tuple[str, ...]) -> str:
        return re.sub(", ([^,]*)$", r" or \1", ", ".join(dict.fromkeys(names)))

    jobs = {"1 query": "single queries", "queries": "batches", "building": "builds"}
    lost = [
        (fastest_peer(row)[0], words)
        for job, words in jobs.items()
        for row in against_peers(rows(APPROXIMATE, job))
        if speed_up(row) < CLEAR_LOSS
    ]
    return (
        "{}, for some {}".format(*map(either, zip(*lost, strict=True))) if lost else "none that we measured"
    )


@quoted
def past_memory() -> list[Row]:
    return rows("scale:past_memory")


@quoted
def two_shards() -> str:
    return times(value(cell("shards:workers", "", "Ratio")))


LOSSES = {
    APPROXIMATE: "Approximate search",
    "sweep:small": "Few vectors",
    "neighbours:most_similar": "Few vectors, by `most_similar`",
    "exact:small": "Few, narrow vectors",
    "neighbours:hostile": "Nearly equal vectors",
    "sweep:paths": "No integer scan",
    "vectors:first_batch": "Compiling",
    "sentences:latency": "Encoding",
    "sweep:worst": None,
}
"""What a loss in each part stands for, where its title does not say. None leaves out a part that repeats others."""
PLAINER = {"The same with": "One sentence in", "blas, ": "", " of `glove100.txt`": " x 100", " a call": ""}


def losses(results: dict[str, Any]) -> Iterator[Row]:
    """The worst race of every part in which a peer is clearly faster, so that no loss goes unlisted."""
    for key in dict.fromkeys(key for key in [*LOSSES, *results] if key in results):
        worst = min(against_peers(results[key]["rows"]), key=speed_up, default=None)
        case = LOSSES.get(key, results[key]["title"])
        if worst and case and speed_up(worst) < CLEAR_LOSS:
            job = re.sub("|".join(PLAINER), lambda found: PLAINER[found[0]], worst["Job"])
            yield {"Case": case, **race(job, worst)}


def _protocol(choice: str) -> Callable[[], str]:
    return lambda: cell("protocols:choices", choice, "lg.bin").split()[0]


def _trained(method: str, column: str) -> Callable[[], str]:
    return lambda: cell(f"corpus:{method}", f"{method}`", column).split(" (")[0]


QUOTES |= {
    "default": _protocol("The default"),
    "keep_inputs": _protocol("^`--keep-inputs"),
    "reversed": _protocol("reversed`"),
    "fewer_words": _protocol("30000"),
    "svd_time": _trained("svd", "Time"),
    "svd_score": _trained("svd", "WordSim-353"),
    "word2vec_time": _trained("word2vec", "Time"),
    "word2vec_score": _trained("word2vec", "WordSim-353"),
}


@quoted
def within() -> str:
    (row,) = rows("sts:within", "^`stopword`$")
    low, high = sorted(map(value, list(row.values())[1:]))
    return f"{low:.0f} to {high:.0f}%"


@quoted
def weightings() -> list[Row]:
    return rows("sts:weightings", "^`(auto|mean|stopword|usif)`$|whiten")


class Bar(NamedTuple):
    engine: str
    queries_a_second: float
    recall: str = ""


def charted() -> tuple[str, dict[str, dict[str, list[Bar]]]]:
    """The chart's caption, and its bars by kind of search and by job."""

    def exact_bars(name: str, batch: str) -> list[Bar]:
        (row,) = rows("exact:queries", f"{name}`, {batch}")
        columns = {"vecsearch": "vecsearch", "FAISS flat": "FAISS", "NumPy": "NumPy"}
        return [Bar(engine, BATCHES[batch] / value(row[column])) for engine, column in columns.items()]

    def approximate_bars(name: str, batch: str) -> list[Bar]:
        races = approximate_races(name, batch)
        ours = "vecsearch ivf", races[0]["vecsearch"], races[0]["Our recall"]
        entries = [ours, *((*fastest_peer(row), row["Theirs"]) for row in races)]
        return [
            Bar(engine, BATCHES[batch] / value(time), f"{value(recall):.1f}%")
            for engine, time, recall in entries
        ]

    kinds = {"Exact search: queries a second": exact_bars}
    if kept_result(APPROXIMATE):
        kinds["Approximate search: queries a second (recall)"] = approximate_bars
    jobs = {f"{FILES[name]}, {batch}": (name, batch) for name in APPROXIMATE_FILES for batch in BATCHES}
    caption = (
        f"The ten nearest of some 113,000 x 384 sentence and 339,000 x 300 word vectors, on {machine()}."
    )
    return caption + " Each panel has its own scale.", {
        kind: {job: bars(*which) for job, which in jobs.items()} for kind, bars in kinds.items()
    }
