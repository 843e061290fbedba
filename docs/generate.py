"""Writes api.md from the package's docstrings: `python docs/generate.py`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import w2v_input
from w2v_input._sources.store_selection import Selection, StoreBatches
from w2v_input._train.backtest import Backtest
from w2v_input._vectors.scoring import Score

# In the order of the page. The rest of `__all__` would follow, so that nothing is left out.
FIRST = ["train", "Vectors", "Word2VecVectorizer", "TextEncoder", "Recommender", "backtest"]
FIRST += ["stage", "seal", "write_shards"]
FIRST += ["read_vocabulary", "from_shards", "from_matrices"]
FIRST += ["build_pos_neg_dataset", "Word2Vec", "TwoTowers", "PairLoss"]
FIRST += ["Checkpoint", "Evaluator", "StepProfiler"]
RETURNED = [Selection, StoreBatches, Score, Backtest]
_NOT_CONSTRUCTED = w2v_input.Batches, w2v_input.Recommender
HEAD = """# API reference

`python docs/generate.py` writes this page from the docstrings, which `help()` shows too. The last
{count} classes are only returned, and are not imported. The [glossary](glossary.md) has the terms.
"""


def page() -> str:
    names = dict.fromkeys([*FIRST, *w2v_input.__all__])
    entries = [*(getattr(w2v_input, name) for name in names), *RETURNED]
    contents = ", ".join(f"[`{each.__name__}`](#{each.__name__.lower()})" for each in entries)
    parts = [part for each in entries for part in describe(each, each.__name__, "##")]
    return "\n\n".join([HEAD.format(count=len(RETURNED)).strip(), contents, *parts]) + "\n"


def describe(thing: Any, name: str, level: str) -> Iterator[str]:
    yield f"{level} `{name}`"
    parameters = _parameters(thing)
    if parameters is not None:
        yield f"```text\n{_call(name, parameters)}\n```"
    text, *sections = re.split(r"\n+(Args|Attributes):\n", inspect.getdoc(thing) or "")
    yield text
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield _table(title, body)
    if inspect.isclass(thing):
        for member, value in vars(thing).items():
            value = getattr(value, "__func__", value)
            is_member = inspect.isfunction(value) or isinstance(value, property | cached_property)
            if is_member and value.__doc__ and not member.startswith("_"):
                yield from describe(value, f"{name}.{member}", "###")


def _parameters(thing: Any) -> list[inspect.Parameter] | None:
    is_made_by_users = inspect.isclass(thing) and thing not in (*RETURNED, *_NOT_CONSTRUCTED)
    function = vars(thing).get("__init__") if is_made_by_users else thing
    if not inspect.isfunction(function):
        return None
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]


def _call(name: str, parameters: list[inspect.Parameter]) -> str:
    return textwrap.fill(f"{name}{inspect.Signature(parameters)}", 96, subsequent_indent="    ")


def _table(title: str, body: str) -> str:
    entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=    \S)", body))
    rows = (entry.replace("|", r"\|").partition(": ") for entry in entries)
    head = f"| {'Argument' if title == 'Args' else 'Attribute'} | Meaning |\n| --- | --- |"
    return "\n".join([head, *(f"| `{name}` | {meaning} |" for name, _, meaning in rows)])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
