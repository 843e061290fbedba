"""Draws a comparison: a panel for each consumer, a bar for each input."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from .comparison import CONSUMERS, Result

_TITLES = {"alone": "The input alone", "stock": "Stock Keras model", "word2vec": "Word2Vec"}
_WAITING, _WORKING = "#d95f02", "#1f78b4"


def draw(results: Sequence[Result], title: str, path: str) -> None:
    figure = Figure(figsize=(9, 6), dpi=100, layout="constrained")
    figure.suptitle(title)
    for axes, consumer in zip(figure.subplots(len(CONSUMERS)), CONSUMERS, strict=True):
        shown = [result for result in results if result.consumer == consumer]
        names = [each.input for each in shown]
        waiting = [each.step.mean_ms * each.step.input_share for each in shown]
        rest = [each.step.mean_ms * (1 - each.step.input_share) for each in shown]
        axes.barh(names, waiting, color=_WAITING, label="waiting for input")
        bars = axes.barh(names, rest, left=waiting, color=_WORKING, label="everything else")
        speeds = [f"{each.pairs_per_second / 1e6:,.2f}M pairs/s" for each in shown]
        axes.bar_label(bars, speeds, padding=4)
        rows = shown[0].rows_per_step
        axes.set_title(f"{_TITLES[consumer]}, {rows} row{'s' * (rows > 1)} a step", loc="left")
        axes.set_xlim(0, 1.25 * max(each.step.mean_ms for each in shown))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("milliseconds a step")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path)
