"""A scripted demonstrator for drift-push. Points in the plane are complex numbers."""

import cmath
import math

import numpy as np
from numpy.typing import NDArray

from lissom.tasks.drift_push import BLOCK, PUSHER, Observation

_TOUCH = BLOCK / 2 + PUSHER  # From a block's centre to a pusher on its face.
_CLEAR = BLOCK / math.sqrt(2) + PUSHER + 8  # The same, well clear of its corners.
_REACH = 36.0  # Farthest that the target runs ahead of the pusher.
_PUSH = 20.0  # The same while pushing.
_LEAD = 6.0  # Steps by which the aim runs ahead of a zone.
_PLACED = 12.0  # Distance from the aim at which the other block gets its turn.
_ALIGNED = 0.9  # Angle off the line of the push, in radians, at which pushing starts.
_SMOOTH = 0.7


class DriftPushExpert:
    """Pushes each block to just ahead of its zone, by turns, until both are inside."""

    def __init__(self, seed: int) -> None:
        self._turn = int(np.random.default_rng(seed).integers(2))
        self._zones: list[complex] = []
        self._move = 0j

    def act(self, observation: Observation) -> NDArray[np.float64]:
        (pusher,), blocks, zones = (
            [complex(*point) for point in observation[key].reshape(-1, 2)]
            for key in ("agent", "blocks", "zones")
        )
        aims = [
            now + _LEAD * (now - before)
            for now, before in zip(zones, self._zones or zones, strict=True)
        ]
        self._zones = zones
        if blocks[0].real > blocks[1].real:
            aims.reverse()
        if abs(aims[self._turn] - blocks[self._turn]) < _PLACED:
            self._turn = 1 - self._turn
        move = _push(pusher, blocks[self._turn], aims[self._turn])
        move = _skirt(pusher, move, blocks[1 - self._turn])
        self._move += _SMOOTH * (move - self._move)
        target = pusher + self._move
        return np.array([target.real, target.imag])


def _push(pusher: complex, block: complex, aim: complex) -> complex:
    """Circle to the far side of the block from the aim, then drive through it."""
    distance, heading = cmath.polar(aim - block)
    behind = -cmath.rect(1, heading)
    radius, off_line = cmath.polar((pusher - block) / behind)
    aligned = max(0.0, 1 - (off_line / _ALIGNED) ** 2)
    wanted = _CLEAR + aligned * (_TOUCH - min(distance, _PUSH) - _CLEAR)
    # From afar, head for the tangent to the circle; on it, follow it round.
    swing = min(abs(off_line), max(0.7, math.acos(min(1.0, _CLEAR / radius))))
    bearing = off_line - math.copysign(swing, off_line)
    move = block + behind * cmath.rect(wanted, bearing) - pusher
    return move * _REACH / max(abs(move), _REACH)


def _skirt(pusher: complex, move: complex, obstacle: complex) -> complex:
    """Turn a move aside, onto the tangent, if it would run into the obstacle."""
    distance, heading = cmath.polar(obstacle - pusher)
    bearing = cmath.phase(move / cmath.rect(1, heading))
    tangent = math.asin(min(1.0, _CLEAR / distance))
    if distance - abs(move) > _CLEAR or abs(bearing) > tangent:
        return move
    return cmath.rect(abs(move), heading + math.copysign(tangent, bearing))
