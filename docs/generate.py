"""Writes api.md from the package's docstrings: `python docs/generate.py`.

The page has each signature, summary and argument. It leaves the rest of a docstring to `help`.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import w2v_input
from w2v_input._model.base import PairModel
from w2v_input._sources.store_selection import Selection
from w2v_input._train.backtest import Backtest

# In the order of the page. The rest of `__all__` follows, so that nothing is left out.
FIRST = [
    *("train", "stage", "seal", "write_shards", "read_vocabulary"),
    *("from_shards", "from_matrices", "build_pos_neg_dataset"),
    *("Word2Vec", "TwoTowers", "PairLoss", "Checkpoint", "Evaluator", "StepProfiler"),
    *("Vectors", "TextEncoder", "TextLookup", "Word2VecVectorizer", "Recommender", "backtest"),
    *("join_cluster", "InputError", "Batches", "ChunkedFiles", "SampledLookups", "write_table"),
]
RETURNED = [Selection, Backtest]
MADE_BY_THE_PACKAGE = {"Batches", "Recommender", "TextEncoder", "TextLookup", "InputError"}
MADE_BY_THE_PACKAGE |= {each.__name__ for each in RETURNED}
HEAD = """# API reference

```python
import w2v_input

help(w2v_input.stage)  # The whole docstring, with an example.
```

An argument is described where it first appears with that meaning. Methods that Keras or
scikit-learn define are listed only where they take other arguments.
"""


def page() -> str:
    names = dict.fromkeys([*FIRST, *w2v_input.__all__])
    described: set[str] = set()
    entries = [*(getattr(w2v_input, name) for name in names), *RETURNED]
    return "\n\n".join([HEAD.strip(), *(entry(each, described) for each in entries)]) + "\n"


def entry(thing: Any, described: set[str]) -> str:
    name = thing.__name__
    parts = [f"## `{name}`"]
    if name not in MADE_BY_THE_PACKAGE:
        signature = call(name, thing.__init__ if inspect.isclass(thing) else thing)
        parts.append(f"```text\n{textwrap.fill(signature, 96, subsequent_indent='    ')}\n```")
    parts += [summary(thing), "\n".join(arguments(thing, described))]
    if inspect.isclass(thing):
        parts.append("\n".join(members(thing, described)))
    return "\n\n".join(part for part in parts if part)


def members(cls: type, described: set[str]) -> Iterator[str]:
    own = vars(cls) | (vars(PairModel) if issubclass(cls, PairModel) else {})
    for name, member in own.items():
        member = getattr(member, "__func__", member)
        is_property = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_property or inspect.isfunction(member)):
            continue
        is_inherited = any(hasattr(base, name) for base in {*cls.__mro__} - {cls, PairModel})
        if not member.__doc__ or (is_inherited and "Args:" not in member.__doc__):
            continue
        yield f"- **`.{name if is_property else call(name, member)}`** {summary(member)}"
        yield from (f"  {line}" for line in arguments(member, described))


def call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(plain)}"


def summary(thing: Any) -> str:
    return (inspect.getdoc(thing) or "").partition("\n")[0]


def arguments(thing: Any, described: set[str]) -> Iterator[str]:
    """Yields a line for each argument and attribute that is not in `described`, and adds it."""
    for section in re.split(r"\n+(?:Args|Attributes):\n", inspect.getdoc(thing) or "")[1:]:
        for text in re.split(r"\n(?=    \S)", section):
            name, _, meaning = " ".join(text.split()).partition(": ")
            if (line := f"- `{name}`: {meaning}") not in described:
                described.add(line)
                yield line


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
