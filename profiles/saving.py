"""Stores results, and writes the README's tables and chart from them.

`results/NAME.json` maps a label to one run's machine, software and tables. A run without
`--label` has the empty label. The README asks for a table with a pair of comments:

    <!-- results: NAME.TABLE -->             the table of the run without a label
    <!-- results: NAME.TABLE by Corpus -->   those of all labelled runs, with a column "Corpus"
    <!-- results: machines -->               which benchmarks ran on which machine
    <!-- end -->
"""

import json
import platform
import re
import sqlite3
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from .common.processes import core_count, processor_name
from .common.report import Report, Table
from .registry import BENCHMARKS

FOLDER = Path(__file__).parent
_PACKAGES = {
    "TensorFlow": "tensorflow",
    "Keras": "keras",
    "Numba": "numba",
    "gensim": "gensim",
    "PyTorch": "torch",
    "h5py": "h5py",
    "JAX": "jax",
}
_BLOCK = re.compile(r"^(<!-- results: ([^\n]+) -->\n).*?^(<!-- end -->)$", re.M | re.S)


def describe_machine() -> dict[str, str]:
    versions = []
    for name, package in _PACKAGES.items():
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(package)}")
    return {
        "machine": f"{core_count()} cores of {processor_name()}, on {platform.system()}",
        "software": ", ".join([*versions, f"SQLite {sqlite3.sqlite_version}"]),
    }


def save(name: str, label: str, report: Report) -> None:
    """Replaces the stored run of this name and label, and updates what the README shows of it."""
    tables = {key: [table.header, *table.rows] for key, table in report.tables.items()}
    before = read_runs(name)
    write_runs(name, before | {label: describe_machine() | {"tables": tables}})
    try:
        write_readme()
    except ValueError:  # A run that cannot be shown would make every later save fail.
        write_runs(name, before)
        raise
    if name == "peers" and not label:
        draw_chart()


def read_runs(name: str) -> dict[str, Any]:
    path = FOLDER / "results" / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_runs(name: str, runs: dict[str, Any]) -> None:
    """Puts each row of a table on one line, so that a diff shows which rows changed."""
    row = re.compile(r'\[(\n +".*)+\n +\]')
    text = row.sub(lambda found: json.dumps(json.loads(found[0])), json.dumps(runs, indent=1))
    (FOLDER / "results" / f"{name}.json").write_text(text + "\n", "utf-8")


def rendered_readme() -> str:
    def fill(block: re.Match[str]) -> str:
        table = _machines() if block[2] == "machines" else stored_table(*block[2].split(" by "))
        return block[1] + (f"\n{table.markdown()}\n\n" if table.rows else "") + block[3]

    return _BLOCK.sub(fill, (FOLDER / "README.md").read_text("utf-8"))


def write_readme() -> None:
    (FOLDER / "README.md").write_text(rendered_readme(), "utf-8")


def draw_chart() -> None:
    from .word2vec.chart import draw  # Matplotlib would add to every benchmark's memory.

    draw(stored_table("peers.runs"), FOLDER / "quality.png")


def stored_table(key: str, label_column: str = "") -> Table:
    """Returns the table NAME.TABLE: of the unlabelled run, or else of all labelled runs."""
    name, _, part = key.partition(".")
    if name not in BENCHMARKS:
        raise ValueError(f"README.md asks for {key}, but there is no benchmark {name!r}")
    table = Table()
    for label, run in read_runs(name).items():
        if bool(label) != bool(label_column) or part not in run["tables"]:
            continue
        header, *rows = run["tables"][part]
        if label:
            header, rows = [label_column, *header], [[label, *row] for row in rows]
        if table.header and table.header != header:
            raise ValueError(f"{key} has other columns for {label!r} than for the labels before it")
        table.header = header
        table.rows += rows
    return table


def _machines() -> Table:
    names: dict[tuple[str, str], list[str]] = {}
    for name in BENCHMARKS:
        runs = read_runs(name)
        machines = {label: (run["machine"], run["software"]) for label, run in runs.items()}
        for machine in dict.fromkeys(machines.values()):
            labels = [label or "no label" for label in runs if machines[label] == machine]
            which = f" ({', '.join(labels)})" if len(labels) < len(runs) else ""
            names.setdefault(machine, []).append(f"`{name}`{which}")
    table = Table("Machine", "Software", "Benchmarks")
    for machine, group in names.items():
        table.add(*machine, ", ".join(group))
    return table
