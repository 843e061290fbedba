"""Whatever a reader is given, it returns a result or raises an `InputError`."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import InputError, Vectors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = [*"012ab", "", "2.0", "-1", "1e+400", "nan", "source", "target", "word1", "word2", "score"]
CELLS += [
    '"',
    '"a"',
    "{}",
    "{'weight': 2}",
    "#",
    "% x",
    ": s",
    "[",
    "\\",
    "\0",
    "é",
    "²",
    "user_id",
]
MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n"


@st.composite
def tables(draw):
    separator, width = draw(st.sampled_from(",;\t| ")), draw(st.integers(1, 5))
    cell = st.sampled_from(CELLS[:5]) | st.sampled_from(CELLS)
    row = st.lists(cell, min_size=width, max_size=width) | st.lists(cell, max_size=5)
    top = draw(st.sampled_from(["", "", "", "sep=;\n", MATRIX, f"{MATRIX}2 2 1\n"]))
    return top + "\n".join(map(separator.join, draw(st.lists(row, max_size=6))))


COLUMNS = st.sampled_from([1, 2, 3, 0, "2-", "3-1", "a", "", "source"])
LAYOUTS = st.fixed_dictionaries(
    {},
    optional={
        "separator": st.sampled_from(",\t \\a"),
        "header": st.booleans(),
        "columns": st.lists(COLUMNS, min_size=1, max_size=4),
    },
)
FORMATS = ["auto", "tsv", "jsonl", "candidates", "baskets", "edges", "adjacency"]


def assert_result_or_refusal(inputs, read, examples):
    """Also asserts that the inputs reach both."""
    outcomes = set()

    @settings(max_examples=examples)
    @given(inputs)
    def check(arguments):
        try:
            read(*arguments)
            outcomes.add("result")
        except InputError as refusal:
            assert "\n" not in str(refusal)
            outcomes.add("refusal")

    check()
    assert outcomes == {"result", "refusal"}


def test_tables_in_files(read, saved):
    def read_table(text, format, layout):
        read(saved(text, "data"), format=format, **layout)

    assert_result_or_refusal(
        st.tuples(tables(), st.sampled_from(FORMATS), LAYOUTS), read_table, 300
    )


def test_test_sets(saved):
    vectors = Vectors([*"012ab"], np.eye(5))

    def evaluate(text, layout):
        vectors.evaluate(saved(text), **layout)

    texts = tables() | tables().map("a b 1\n0 a 2\nb 1 0\n{}".format)
    assert_result_or_refusal(st.tuples(texts, LAYOUTS), evaluate, 200)


def test_python_values(read):
    odd = [None, np.nan, np.inf, pd.NA, 1.5, True, b"a", [], ["a", 1], {"weight": "x"}, np.array(1)]
    value = st.sampled_from([1, 2, "a", "b"]) | st.sampled_from([*odd, "\ud800", 10**30])
    kinds = st.sampled_from([list, pd.Series, lambda rows: pd.DataFrame(rows, dtype=object)])
    formats = st.sampled_from(["auto", "documents", *FORMATS[-3:]])
    rows = st.lists(st.lists(value, max_size=3), max_size=4)

    def read_values(rows, kind, format, columns):
        read(kind(rows), format=format, columns=columns)

    columns = st.none() | st.lists(COLUMNS, min_size=1, max_size=3)
    assert_result_or_refusal(st.tuples(rows, kinds, formats, columns), read_values, 200)


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("a"), data)
    return file.getvalue()


@st.composite
def damaged(draw, wholes):
    packers = [bytes, bytes, zipped, bz2.compress, lzma.compress]
    pack = draw(st.sampled_from([*packers, lambda data: gzip.compress(data, mtime=0)]))
    data = pack(draw(st.sampled_from(wholes)))
    start, size = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 1, len(data)]))
    return (data[:start] + draw(st.binary(max_size=1)) + data[start + size :],)


def test_damaged_parquet(read, tmp_path):
    def read_parquet(data):
        (tmp_path / "a").write_bytes(data)
        read(tmp_path / "a", format="edges")

    whole = pd.DataFrame({"source": ["a", "b"], "target": [1, 2]}).to_parquet()
    assert_result_or_refusal(damaged([whole]), read_parquet, 100)


def test_damaged_vectors(tmp_path):
    def load(data):
        (tmp_path / "a").write_bytes(data)
        Vectors.load(tmp_path / "a")

    row = np.float32([0.5, -2]).tobytes()
    wholes = [b"2 2\na %sb c %s" % (row, row), b"2 2\na 1 2\nb 3 4\n", "a 1 2\n".encode("utf-16")]
    assert_result_or_refusal(damaged(wholes), load, 150)
