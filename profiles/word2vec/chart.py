"""Draws quality against time: a panel for each score, a point for each run."""

from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from w2v_input._vectors.plotting import marker_boxes, move_clear

from ..common.processes import USUAL_CORES
from ..common.report import Table
from .peers import OURS, PEERS, THOROUGH

_OURS, _PEERS = "#1f78b4", "#d95f02"
_SCORES = {"similarity": "Similarity (Spearman)", "analogy": "Analogy (accuracy)"}


class Point(NamedTuple):
    label: str
    seconds: float
    similarity: float
    analogy: float


def draw(runs: Table, path: Path) -> None:
    """`runs` is the first table of the benchmark `peers`. Its cold run is not drawn."""
    defaults, thorough, peers = [], [], []
    columns = [runs.header.index(name) for name in ("Seconds", "Similarity", "Analogy")]
    for row in runs.rows:
        name, figures = row[0].removeprefix(f"{OURS}, "), [float(row[i]) for i in columns]
        if name in PEERS:
            peers.append(Point(name, *figures))
        elif name == THOROUGH:
            thorough.append(Point(name, *figures))
        elif name == OURS or name.startswith("seed"):
            defaults.append(Point("defaults", *figures))

    figure = Figure(figsize=(11, 4.6), dpi=100, layout="constrained")
    figure.suptitle(f"From text to vectors, as whole processes on {USUAL_CORES} cores")
    for axes, (score, name) in zip(figure.subplots(1, 2), _SCORES.items(), strict=True):
        _mark(axes, defaults, score, "w2v_input with its defaults, a point a seed", color=_OURS)
        _mark(axes, thorough, score, "with --effort thorough", edgecolor=_OURS, color="white")
        _mark(axes, peers, score, "peers", color=_PEERS, marker="s")
        axes.set(xscale="log", xlabel="seconds, on a log scale", ylabel=name)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=ScalarFormatter(),
            minor_formatter=NullFormatter(),
        )
        axes.margins(x=0.24, y=0.14)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.draw_without_rendering()  # Labels need the final layout, to keep clear of each other.
    for axes, score in zip(figure.axes, _SCORES, strict=True):
        _label(axes, [*defaults, *thorough, *peers], score)
    figure.savefig(path)


def _mark(axes: Axes, points: list[Point], score: str, legend: str, **style: Any) -> None:
    seconds, values = [p.seconds for p in points], [getattr(p, score) for p in points]
    axes.scatter(seconds, values, label=legend, zorder=3, **style)


def _label(axes: Axes, points: list[Point], score: str) -> None:
    taken = marker_boxes([(p.seconds, getattr(p, score)) for p in points], axes)
    for label in dict.fromkeys(point.label for point in points):
        alike = [point for point in points if point.label == label]
        top = median(p.seconds for p in alike), max(getattr(p, score) for p in alike)
        text = axes.annotate(
            label.replace(", ", ",\n"), top, (0, 0), textcoords="offset points", fontsize=9
        )
        taken.append(move_clear(text, taken, axes))
