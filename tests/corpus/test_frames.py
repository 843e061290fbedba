"""Every library's tables, datasets and Parquet folders give what pandas gives."""

import json
import subprocess
import sys
import zipfile
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from scipy import sparse

from w2v_input import InputError, Vectors
from w2v_input._corpus import frames

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LOG = {"u": [7, 7, 8, 8, 7], "i": [*"bacda"], "t": [2, 1, 1, 2, 3]}
EVENTS = {"format": "events", "user": "u", "item": "i", "time": "t"}
HISTORIES = [[*"aba"], [*"cd"]]
TEXTS, SENTENCES = ["Good tea, hot", "Cold milk"], [["good", "tea", "hot"], ["cold", "milk"]]
JOBS = {
    "texts": ({"stars": [5, 3, 1], "text": ["Good tea", None, "Cold tea"]}, {"field": "text"}),
    "tokens": ({"words": [["A", "b"], ["c", "d"], None]}, {"field": "words"}),
    "baskets": ({"0": [*"aba"], "1": [*"bcc"], "2": ["c", None, "d"]}, {"format": "baskets"}),
    "histories": ({"seen": [[3, 1], [1, 2, 3], [2, 1]]}, {"format": "histories"}),
    "edges": (
        {"target": [1, 2, 3], "source": [2, 3, 1], "weight": [1.5, 2, 9]},
        {"format": "edges"},
    ),
    "events": (LOG, EVENTS),
}


@pytest.fixture(
    params=[
        *("polars", "lazy", "arrow", "stream", "arrow dataset", "duckdb", "jsonl"),
        *(pytest.param(each, marks=pytest.mark.hub) for each in ("dataset", "streamed dataset")),
    ]
)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_ROWS", 2)

    def stored(columns):
        table = pa.table(columns)
        match request.param:
            case "polars":
                return pl.DataFrame(columns)
            case "lazy":
                return pl.LazyFrame(columns)
            case "arrow":
                return table
            case "stream":
                return table.to_reader()
            case "arrow dataset":
                return pyarrow.dataset.dataset(table)
            case "duckdb":
                return duckdb.from_arrow(table)
            case "jsonl":
                (tmp_path / "rows").write_text("\n".join(map(json.dumps, table.to_pylist())))
                return tmp_path / "rows"
        import datasets

        dataset = datasets.Dataset(table)
        return dataset if request.param == "dataset" else dataset.to_iterable_dataset()

    return stored


def test_every_table_gives_what_pandas_gives(read, stored):
    for job, (columns, options) in JOBS.items():
        table = stored(columns)
        if job != "tokens" or not hasattr(table, "read_text"):  # A file's field is a text.
            assert read(table, **options) == read(pd.DataFrame(columns), **options) != []


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_embed_takes_a_frame_or_its_column(make):
    vectors = Vectors(["tea", "good", "cold"], np.eye(3))
    columns, _ = JOBS["texts"]
    frame, expected = make(columns), vectors.embed(columns["text"])
    np.testing.assert_array_equal(vectors.embed(frame, field="text"), expected)
    if make is not pl.LazyFrame:
        np.testing.assert_array_equal(vectors.embed(frame["text"]), expected)
    with pytest.raises(InputError, match="a frame and its field"):
        vectors.embed(frame)


def test_a_column_of_any_library_holds_texts(read):
    for column in (
        pl.Series(TEXTS),
        pa.array(TEXTS),
        pa.chunked_array([TEXTS]),
        tf.constant(TEXTS),
    ):
        assert read(column) == SENTENCES


def test_a_tf_dataset_is_a_corpus_batched_or_not(read, saved):
    lines = tf.data.TextLineDataset(saved(" / ".join(TEXTS), "a.txt"))
    tokens = tf.data.Dataset.from_tensor_slices(tf.ragged.constant(SENTENCES)).map(tf.identity)
    for each in (lines, lines.batch(2), tokens, tokens.ragged_batch(2), tokens.padded_batch(2)):
        assert read(each) == SENTENCES
    assert read(lines.map(lambda text: {"text": text, "stars": 5}), field="text") == SENTENCES
    ids = tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[4, 5, 6, 7], [5, 4]]))
    for each in (ids, ids.ragged_batch(2), ids.map(tf.identity).padded_batch(2)):
        assert read(each) == [[*"4567"], [*"54"]]
    for wrong, cause in [(lines.repeat(), "never ends"), (lines.enumerate(), "or use map")]:
        with pytest.raises(InputError, match=cause):
            read(wrong)


def test_single_pads_are_padding_but_a_graph_has_none(read):
    rows = [[1, 2, 3, 4], [2, 3, 1]] * 10
    ids = tf.data.Dataset.from_tensor_slices(tf.ragged.constant(rows)).map(tf.identity)
    assert read(ids.padded_batch(4)) == read(rows)
    edges = [[0, 1], [1, 2], [2, 0], [0, 0]]
    dataset = tf.data.Dataset.from_tensor_slices(edges)
    assert read(dataset, format="edges") == read(edges, format="edges")


def test_batches_of_texts_are_never_taken_for_tokens(read):
    vectors, words = Vectors(["tea", "cold"], np.eye(2)), ["tea", "cold"] * 2
    with pytest.raises(InputError, match="unbatch"):
        vectors.embed(tf.data.Dataset.from_tensor_slices(words).batch(2))
    texts = tf.data.Dataset.from_tensor_slices(TEXTS)
    for each in (texts.batch(2), texts.batch(1).batch(2), tf.constant(TEXTS)[:, None]):
        np.testing.assert_array_equal(vectors.embed(each), np.eye(2))
    with pytest.raises(InputError, match="a batch of texts"):
        read(texts.batch(2).as_numpy_iterator())


def test_each_file_of_a_parquet_folder_keeps_its_types(read, tmp_path):
    for name, items in {"a": [1, 2], "b": ["007", "x"]}.items():
        pq.write_table(pa.table({"u": [name] * 2, "i": items, "t": [1, 2]}), tmp_path / name)
    assert read(tmp_path, **EVENTS) == [["1", "2"], ["007", "x"]]


def test_an_unknown_object_is_not_iterated(read):
    class Frame:
        columns = ("a", "b")

        def __iter__(self):
            raise AssertionError

    for each in (Frame(), pl.DataFrame(LOG).group_by("u"), pd.DataFrame(LOG).groupby("u"), LOG):
        with pytest.raises(InputError, match=f"got a {type(each).__name__}"):
            read(each, format="baskets")


def test_a_parquet_folder_is_read_as_pyarrow_reads_it(read, tmp_path):
    pd.DataFrame(LOG).to_parquet(tmp_path, partition_cols=["u"])
    (tmp_path / "_temporary").mkdir()
    pd.DataFrame(LOG).to_parquet(tmp_path / "_temporary" / "part.parquet")
    for marker in ("_metadata", "_committed_1", "_SUCCESS", "_notes"):
        (tmp_path / marker).write_text("{}")
    assert read(tmp_path, **EVENTS) == HISTORIES
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        read(tmp_path, **EVENTS)


def test_the_markers_of_spark_are_no_data_but_other_underscores_are(read, tmp_path):
    (tmp_path / "_temporary").mkdir()
    for name in ("_index.txt", "_temporary/part.txt", "_committed_1"):
        (tmp_path / name).write_text("a b")
    assert read(tmp_path) == read(tmp_path / "**" / "*.txt") == [["a", "b"]]


def test_nanosecond_times_are_read_without_pandas(tmp_path):
    pq.write_table(pa.table(LOG | {"t": pa.array(LOG["t"], pa.timestamp("ns"))}), tmp_path / "log")
    flags = [f"--{name}={value}" for name, value in EVENTS.items()]
    command = [sys.executable, "-m", "w2v_input", "stage", "log", "-o", "out", *flags]
    assert "5 events" in subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.decode()


def test_bytes_and_decimals_are_spelled_as_ids(read):
    table = pa.table({"0": [b"tea"], "1": pa.array([Decimal(0)], pa.decimal128(38, 10))})
    assert read(table, format="histories") == [["tea", "0"]]


def test_a_record_without_the_text_is_an_empty_text(read, saved):
    assert read(saved('{"text":"good tea"} / {"stars":5}'), field="text") == [["good", "tea"]]
    with pytest.warns(UserWarning, match="2 of the 3 texts"):
        read(saved('{"text":"a"} / {"body":"b"} / {"body":"c"}'), field="text")


def test_a_blank_file_among_json_lines_has_no_texts(read, saved):
    files = [saved("", "a.jsonl"), saved('{"text":"good tea"}', "b.jsonl")]
    assert read(files, field="text") == [["good", "tea"]]


def test_a_dense_matrix_of_0_and_1_gives_what_a_sparse_one_gives(read):
    matrix = np.array([[1, 0, 1, 0], [0, 1, 1, 1]])
    expected = read(sparse.csr_array(matrix), format="events")
    for dense in (matrix, matrix.astype(bool), matrix.astype("f4"), matrix.tolist()):
        assert read(dense, format="events") == expected == [[*"02"], [*"123"]]
    for format in ("auto", "baskets", "histories"):
        with pytest.raises(InputError, match='format="events"'):
            read(matrix, format=format)


def test_a_sparse_vector_is_no_matrix(read):
    with pytest.raises(InputError, match="two axes"):
        read(sparse.coo_array([1, 0, 1]), format="events")


def test_a_word_file_is_refused(read, tmp_path):
    for name in ("letter.docx", "letter"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("[Content_Types].xml", "<Types>a b</Types>")
        with pytest.raises(InputError, match=f"{name}.*save it as text"):
            read(tmp_path / name)


@pytest.mark.parametrize("kind", [set, frozenset])
def test_a_set_in_a_cell_is_sorted_and_is_no_history(read, kind):
    def frame(kind):
        return pd.DataFrame({"node": ["x", "y"], "next": [kind("abcdefg"), kind("bcdefgh")]})

    assert read(frame(kind), format="adjacency") == read(frame(list), format="adjacency")
    with pytest.raises(InputError, match="is a set, with no order"):
        read(frame(kind), format="histories", columns="next")
