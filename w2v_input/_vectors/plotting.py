"""Plots words and their nearest neighbours in two dimensions."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike, NDArray

from .._io.errors import printable

_SCALING_ROUNDS = 300
_WORDS_IN_SMALLEST_FIGURE = 50
_MARKER_POINTS, _GAP_POINTS = 4, (5, 12, 22)
_SIDES = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)]
_FROM_POINT: dict[str, Any] = {"textcoords": "offset points"}
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # A word may hold a $.


def draw(groups: Mapping[str, Sequence[str]], words: Sequence[str], units: NDArray) -> Figure:
    """Plots `groups`, which maps words to their neighbours. `units` has the vectors of `words`."""
    places = dict(zip(words, _project_to_2d(units), strict=True))
    colours = dict(zip(groups, itertools.cycle(colormaps["tab10"](range(10))), strict=False))

    growth = max(1.0, len(words) / _WORDS_IN_SMALLEST_FIGURE) ** 0.5
    figure = Figure(figsize=(9 * growth, 7 * growth), dpi=120)
    FigureCanvasAgg(figure)  # To measure labels with.
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.93))
    axes.set_axis_off()
    axes.set_title("Words and their nearest neighbours", color="0.3")

    for word, neighbours in groups.items():
        for other in neighbours:
            colours.setdefault(other, colours[word])
            line = np.transpose([places[word], places[other]])
            axes.plot(*line, color=colours[word], alpha=0.25, linewidth=1, zorder=1)
    sizes = [70 if word in groups else 22 for word in words]
    xs, ys = np.transpose([*places.values()])
    axes.scatter(xs, ys, s=sizes, c=[colours[word] for word in words])
    axes.margins(0.12)
    axes.set_aspect("equal", adjustable="datalim")
    figure.draw_without_rendering()

    taken = marker_boxes([*places.values()], axes)
    for word in words:
        style: dict[str, Any] = {"size": 12, "weight": "bold"} if word in groups else {"size": 10}
        style |= _FROM_POINT | _AS_TEXT
        label = axes.annotate(printable(word), tuple(places[word]), (0, 0), **style)
        taken.append(move_clear(label, taken, axes))
    return figure


def _project_to_2d(units: NDArray) -> NDArray:
    """Projects unit vectors to 2-D by metric MDS (SMACOF), so that distances follow 1 - cosine.

    It starts from the principal components, which alone would put close words on one spot.
    """
    wanted = np.maximum(0, 1 - units.astype(np.float64) @ units.T)
    left, spread, _ = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    points = np.zeros((len(units), 2))
    points[:, : len(spread)] = (left * spread)[:, :2]
    for _ in range(_SCALING_ROUNDS):
        gaps = points[:, np.newaxis] - points
        ratio = wanted / np.maximum(np.linalg.norm(gaps, axis=2), 1e-9)
        points = np.einsum("ij,ijk->ik", ratio, gaps) / len(points)
    return points


def marker_boxes(points: ArrayLike, axes: Axes) -> list[Bbox]:
    """Returns each marker's bounding box in pixels, so the figure's layout must be final."""
    radius = _MARKER_POINTS * axes.figure.dpi / 72
    return [Bbox([centre - radius, centre + radius]) for centre in axes.transData.transform(points)]


def move_clear(label: Annotation, taken: Sequence[Bbox], axes: Axes) -> Bbox:
    """Moves a label to the nearest spot where it overlaps least, and returns its bounding box."""

    def move(gap: int, side: tuple[int, int]) -> Bbox:
        label.set_position((gap * side[0], gap * side[1]))
        label.set_horizontalalignment(("center", "left", "right")[side[0]])
        label.set_verticalalignment(("center", "bottom", "top")[side[1]])
        return label.get_window_extent()

    penalties = {}
    for choice in itertools.product(_GAP_POINTS, _SIDES):
        box = move(*choice)
        is_cut = not all(axes.bbox.contains(*corner) for corner in box.get_points())
        penalties[choice] = box.count_overlaps(taken) + 2 * is_cut
        if not penalties[choice]:
            break

    gap, (x, y) = min(penalties, key=penalties.__getitem__)
    if gap > _GAP_POINTS[0]:
        pointer = {"arrowstyle": "-", "color": "0.3", "linewidth": 0.6, "shrinkA": 0}
        axes.annotate("", label.xy, (gap * x, gap * y), **_FROM_POINT, arrowprops=pointer)
    return move(gap, (x, y))
