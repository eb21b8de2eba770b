"""Labelled arrows between a diagram's boxes, bent so that each can be followed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

_BENDS = np.array([0.1, 0.22, -0.1, 0.34, -0.22, 0.46, -0.34, -0.46, 0.6, -0.6])  # Best first.
_ALONG = np.linspace(0, 1, 81)[:, None]
_LABEL_ROOM = np.array([24, 16])  # In pixels, across and up.
_BOX_MARGIN = 14  # In pixels.


class Arrows:
    """Draws on axes whose layout is final. No arrow passes behind a box, or lies on an earlier one
    between the same boxes, if some bend avoids that."""

    def __init__(self, axes: Axes, boxes: list[Text]) -> None:
        self._axes, self._boxes = axes, boxes
        self._frames = np.array([it.get_window_extent().padded(_BOX_MARGIN) for it in boxes])
        self._taken: set[tuple[int, int, float]] = set()
        self._drawn: list[tuple[np.ndarray, str, Any]] = []

    def draw(self, source: int, target: int, label: str, colour: Any, width: float) -> None:
        axes, boxes = self._axes, self._boxes
        bend = min(_BENDS, key=lambda it: self._faults(source, target, it))
        self._taken |= {(source, target, bend), (target, source, -bend)}
        arrow = {
            "arrowstyle": "-|>,head_width=0.35,head_length=0.7",
            "connectionstyle": f"arc3,rad={bend}",
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
            "color": colour,
            "lw": width,
        }
        ends = boxes[target].get_position(), boxes[source].get_position()
        axes.annotate("", *ends, arrowprops=arrow, zorder=2)
        self._drawn.append((self._arc(source, target, bend), label, colour))

    def label(self) -> None:
        """Write each label near its arrow's middle, where no other arrow passes."""
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        style: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "bbox": backing}
        arcs, taken = np.array([arc for arc, _, _ in self._drawn]), np.empty((0, 2))
        for number, (arc, text, colour) in enumerate(self._drawn):
            is_visible = ~self._inside(arc).any(axis=1)
            points = arc[is_visible] if is_visible.any() else arc
            others = np.vstack([taken, *np.delete(arcs, number, axis=0)])
            is_crowded = (np.abs(points[:, None] - others) < _LABEL_ROOM).all(axis=2).any(axis=1)
            from_middle = np.abs(np.arange(len(points)) - len(points) // 2)
            place = points[np.lexsort([from_middle, is_crowded])[0]]
            taken = np.vstack([taken, place + _LABEL_ROOM * [[-0.7, 0], [0.7, 0]]])
            x, y = self._axes.transData.inverted().transform(place)
            self._axes.text(x, y, text, color=colour, zorder=4, **style)

    def _faults(self, source: int, target: int, bend: float) -> tuple[int, bool]:
        arc = self._arc(source, target, bend)
        n_hidden = np.delete(self._inside(arc), [source, target], axis=1).sum()
        n_outside = sum(not self._axes.bbox.contains(x, y) for x, y in arc)
        return n_hidden + n_outside, (source, target, bend) in self._taken

    def _arc(self, source: int, target: int, bend: float) -> np.ndarray:
        """Pixels along the quadratic curve that Matplotlib's `arc3` draws."""
        centres = [self._boxes[at].get_position() for at in (source, target)]
        start, end = self._axes.transData.transform(centres)
        control = (start + end) / 2 + bend * (end - start)[::-1] * [1, -1]
        return (1 - _ALONG) ** 2 * start + 2 * _ALONG * (1 - _ALONG) * control + _ALONG**2 * end

    def _inside(self, points: np.ndarray) -> np.ndarray:
        """(points, boxes)"""
        lows, highs = self._frames[:, 0], self._frames[:, 1]
        return np.logical_and.reduce((lows < points[:, None]) & (points[:, None] < highs), axis=2)
