"""Words laid out in a plane, and grouped into clusters: everything in a plot but the ink."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from scipy.cluster.hierarchy import cut_tree, linkage
from sklearn.manifold import TSNE, smacof
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import cosine_distances, cosine_similarity

from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.explore.axis import pair_words
from vecsearch.index.inputs import as_words
from vecsearch.index.lookup import Lookup
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Ints, Mask

Doubles: TypeAlias = npt.NDArray[np.float64]

METHODS = ("auto", "mds", "offset", "pca", "tsne")
MAX_WORDS = 1000
MAX_CLUSTERS = 10
"""As many colours as a reader can tell apart."""
_ONE_PLACE = 1e-3
_MDS_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class WordMap:
    """Words with their places in a plane. The chosen words come first, then their neighbours."""

    words: list[str]
    points: Doubles
    clusters: Ints
    """Each word's cluster, numbered from 0 in the order of the words."""
    cluster_names: list[str]
    """Each cluster's most central word, a chosen one if it has any."""
    chosen: Mask
    arrows: list[tuple[int, int]]
    """Each pair, as places in `words`."""
    method: str
    variance_shown: float | None
    """For a projection, the share of the words' variance that lies in the plane."""
    arrow_cosine: float | None
    """The mean cosine between two arrows in the full space. In a plane they always look more alike."""

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"arrows": [list(arrow) for arrow in self.arrows]}
        return {name: one.tolist() if isinstance(one, np.ndarray) else one for name, one in fields.items()}


def map_words(
    index: Index,
    words: str | Iterable[str] = (),
    *,
    pairs: Iterable[Sequence[str]] = (),
    k: int = 10,
    clusters: int | None = None,
    method: str = "auto",
    restrict_vocab: int | None = None,
) -> WordMap:
    """Lay out `words`, the `k` nearest neighbours of each, and the words of `pairs`.

    "auto" is "offset" for pairs: a projection with their main direction across. Otherwise it is "mds",
    which fits the cosine distances. Without `clusters`, their number is the one with the best silhouette.
    """
    one_of("method", method, METHODS)
    k = whole_number("k", k, 0)
    embeddings = contents(index)
    centres = list(dict.fromkeys(Lookup(embeddings, as_words("words", words)).spelled()))
    ends = Lookup(embeddings, pair_words(pairs)).spelled()
    if method == "auto":
        method = "offset" if ends else "mds"
    if method == "offset" and not ends:
        raise InputError("The layout offset follows the arrows, so it needs at least one pair")
    shown = dict.fromkeys(centres + ends, True)
    if centres and k and len(shown) <= MAX_WORDS:
        for near in index.nearest(centres, min(k, MAX_WORDS), restrict_vocab=restrict_vocab).words:
            shown |= {word: False for word in near if word not in shown}
    if len(shown) > MAX_WORDS:
        raise InputError(f"A plot holds at most {MAX_WORDS:,} words. Choose fewer words or a smaller k.")
    if len(shown) < 2:
        raise InputError("A plot needs at least two words. Name more words, or a pair, or raise k.")
    if clusters is not None and whole_number("clusters", clusters) > min(len(shown), MAX_CLUSTERS):
        raise InputError(f"clusters can be at most {min(len(shown), MAX_CLUSTERS)} here, not {clusters}")

    listed, chosen = list(shown), np.array(list(shown.values()))
    unit = Lookup(embeddings, listed).unit(np.arange(len(listed))).astype(np.float64)
    distances = cosine_distances(unit)
    places = list(map(listed.index, ends))
    offsets, centred = unit[places[1::2]] - unit[places[::2]], unit - unit.mean(axis=0)
    points = _offset_plane(centred, offsets) if method == "offset" else _principal_plane(centred)
    variance = None
    if np.ptp(points) < _ONE_PLACE:
        variance = 1.0
    elif method in ("offset", "pca"):
        variance = float((points**2).sum() / (centred**2).sum())
    elif method == "mds":
        points = smacof(distances, init=points, n_init=1, eps=_MDS_TOLERANCE)[0]
    else:
        points = _tsne(distances, points)
    cosines = cosine_similarity(offsets)[np.triu_indices(len(offsets), 1)] if ends else []
    labels = _cluster(distances, clusters)
    return WordMap(
        words=listed,
        points=points,
        clusters=labels,
        cluster_names=[listed[_central_word(distances, labels == one, chosen)] for one in np.unique(labels)],
        chosen=chosen,
        arrows=list(zip(places[::2], places[1::2], strict=True)),
        method=method,
        variance_shown=variance,
        arrow_cosine=float(np.mean(cosines)) if len(cosines) else None,
    )


def _principal_plane(centred: Doubles) -> Doubles:
    """The rows on their first two principal axes."""
    left, spread, _ = np.linalg.svd(centred, full_matrices=False)
    points = np.zeros((len(centred), 2))
    points[:, : len(spread)] = left[:, :2] * spread[:2]
    points *= np.where(points[0] > 0, -1, 1)  # An axis has no sign of its own: put the first word lower left.
    return points


def _offset_plane(centred: Doubles, offsets: Doubles) -> Doubles:
    """The rows on the main direction of `offsets`, and on the first principal axis of what that leaves."""
    direction = np.linalg.svd(offsets, full_matrices=False)[2][0]
    direction *= -1 if (offsets @ direction).sum() < 0 else 1
    across = centred @ direction
    return np.stack([across, _principal_plane(centred - np.outer(across, direction))[:, 0]], axis=1)


def _tsne(distances: Doubles, start: Doubles) -> Doubles:
    size = len(distances)
    model = TSNE(
        perplexity=min(30, max(1, size / 3)),
        metric="precomputed",
        init=start / start.std() * 1e-4,
        method="exact" if size <= 200 else "barnes_hut",
        max_iter=500,
        random_state=0,
    )
    return np.asarray(model.fit_transform(distances), np.float64)


def _cluster(distances: Doubles, count: int | None) -> Ints:
    """Ward's clusters of the vectors themselves, so that a colour is no artefact of the layout."""
    size = len(distances)
    counts = [count] if count else range(2, min(MAX_CLUSTERS, size // 2) + 1)
    tree = linkage(np.sqrt(2 * distances[np.triu_indices(size, 1)]), "ward")
    cuts: Ints = cut_tree(tree, counts or [1]).T
    if len(cuts) == 1:
        return cuts.ravel()
    return np.asarray(max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed")))


def _central_word(distances: Doubles, members: Mask, chosen: Mask) -> int:
    """The member that is nearest to the others, a chosen one if there is any."""
    places = np.flatnonzero(members & chosen if (members & chosen).any() else members)
    return int(places[distances[places][:, members].sum(axis=1).argmin()])
