"""Places for the labels of a scatter plot, such that none covers another label or a point."""

import numpy as np

from vecsearch.explore.maps import Doubles
from vecsearch.runtime.arrays import Mask

_GAP = 1.5
_APART = (7.0, 0.0)
"""Side by side, two labels need more room, or they read as a phrase."""
_STEP = 7.0
_NEAR = 4.0
"""A label this close to another word's marker could be taken for that word's."""
_CROWD_REACH = 30.0
_ARROW_DOTS, _LEADER_DOTS = 100, 8
_AMBIGUITY_COST = 10.0
_CROSSING_COST = 24.0
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


def place_labels(points: Doubles, sizes: Doubles, radius: float, arrows: Doubles) -> Doubles:
    """The centre of each label: a free place near its point, clear of arrows and other points if it can be.

    All lengths and costs are in typographic points. `sizes` holds widths and heights, `radius` is that of a
    marker, and `arrows` is arrows x 2 ends x 2. The plane has no edge, so every label finds room.
    """
    # Boxes are centres and half sizes. A label that has no place yet is infinitely far away.
    centres, halves = np.full_like(points, np.inf), (sizes + _GAP) / 2
    shafts = _dots(arrows[:, 0], arrows[:, 1], _ARROW_DOTS).reshape(-1, 2)
    crowding = np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / _CROWD_REACH).sum(axis=1)
    for label in np.argsort(-crowding, kind="stable"):
        point, half, others = points[label], halves[label], np.delete(points, label, axis=0)
        # How far along each direction the label's centre must lie for its box to clear the marker.
        clear = ((half + radius + _GAP) / np.maximum(np.abs(_DIRECTIONS), 1e-9)).min(axis=1)
        best, reach = np.inf, 0.0
        while reach < best:
            places = point + _DIRECTIONS * (clear + reach)[:, None]
            places = places[
                ~(_touch(places, centres, half + halves + _APART) | _touch(places, others, half + radius))
            ]
            if len(places):
                leaders = _dots(point, np.clip(point, places - half, places + half), _LEADER_DOTS)
                crossed = _touch(leaders.reshape(-1, 2), centres, halves).reshape(_LEADER_DOTS, -1)
                costs = reach + _CROSSING_COST * (crossed.any(axis=0) | _touch(places, shafts, half))
                costs += _AMBIGUITY_COST * _touch(places, others, half + radius + _NEAR)
                if costs.min() < best:
                    best, centres[label] = costs.min(), places[costs.argmin()]
            reach += max(_STEP, reach / 10)
    return centres


def _dots(starts: Doubles, ends: Doubles, count: int) -> Doubles:
    """`count` x lines x 2: evenly spaced dots along each line."""
    return starts + (ends - starts) * np.linspace(0, 1, count)[:, None, None]


def _touch(places: Doubles, centres: Doubles, halves: Doubles) -> Mask:
    """Whether each place lies in any of the boxes. `halves` is one half size for each box, or one for all."""
    across, up = (np.abs(places[:, axis, None] - centres[:, axis]) < halves[..., axis] for axis in (0, 1))
    return np.asarray((across & up).any(axis=1))
