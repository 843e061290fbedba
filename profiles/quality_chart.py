"""Draws quality against time: a panel for each score, a point for each run."""

from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

_OURS, _PEERS = "#1f78b4", "#d95f02"
_CLOSE = 1.5  # As a ratio of two times.
_SCORES = {"similarity": "Similarity (Spearman)", "analogy": "Analogy (accuracy)"}


class Point(NamedTuple):
    label: str
    seconds: float
    similarity: float
    analogy: float


def draw(
    defaults: list[Point], settings: list[Point], peers: list[Point], title: str, path: Path
) -> None:
    figure = Figure(figsize=(11, 4.6), dpi=100, layout="constrained")
    figure.suptitle(title)
    for axes, (score, name) in zip(figure.subplots(1, 2), _SCORES.items(), strict=True):
        _mark(axes, defaults, score, "w2v_input with its defaults, a point a seed", color=_OURS)
        _mark(axes, settings, score, "with other settings", edgecolor=_OURS, color="white")
        _mark(axes, peers, score, "peers", color=_PEERS, marker="s")
        axes.set(xscale="log", xlabel="seconds", ylabel=name)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=ScalarFormatter(),
            minor_formatter=NullFormatter(),
        )
        axes.margins(0.14)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path)


def _mark(axes: Axes, points: list[Point], score: str, legend: str, **style: str) -> None:
    seconds, values = [p.seconds for p in points], [getattr(p, score) for p in points]
    axes.scatter(seconds, values, label=legend, zorder=3, **style)
    for label in {point.label for point in points}:
        alike = [point for point in points if point.label == label]
        top = median(p.seconds for p in alike), max(getattr(p, score) for p in alike)
        # Of two labels that would meet, the first goes to the left and the second below.
        gaps = [p.seconds / top[0] for p in points if p.label != label]
        if any(1 < gap < _CLOSE for gap in gaps):
            offset, across, up = (-7, 0), "right", "center"
        elif any(1 < 1 / gap < _CLOSE for gap in gaps):
            offset, across, up = (0, -7), "left", "top"
        else:
            offset, across, up = (0, 5), "center", "bottom"
        text = label.replace(", ", ",\n")
        axes.annotate(text, top, offset, textcoords="offset points", ha=across, va=up, fontsize=9)
