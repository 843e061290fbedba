"""The one table reader: ids, headers and columns, and where its advice leads."""

import csv
import io
import logging
from itertools import chain, pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from w2v_input import InputError, stage
from w2v_input._cli.main import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TRIANGLE = [("a", "b"), ("b", "c"), ("c", "a")]


@pytest.fixture
def names(read, saved):
    def names(corpus, format="edges", **options):
        corpus = saved(corpus) if isinstance(corpus, str) else corpus
        return {*chain(*read(corpus, format=format, **options))}

    return names


@pytest.fixture(params=["frame", "csv", "csv with an index", "semicolons", "parquet"])
def stored(request, tmp_path):
    """Gives a DataFrame in each form that pandas can give it."""

    def stored(frame):
        path = tmp_path / "table"
        match request.param:
            case "frame":
                return frame
            case "parquet":
                frame.set_axis(frame.index[::-1].tolist()).to_parquet(path)
            case "semicolons":
                frame.to_csv(path, index=False, sep=";", decimal=",")
            case _:
                frame.to_csv(path, index=request.param != "csv")
        return path

    return stored


def test_a_whole_number_is_one_id_however_pandas_wrote_it(read, stored):
    big = 10**16
    frame = pd.DataFrame({"Source": [1, 2, big], "Target": [2.0, big, 1.0], "weight": [1, 0.5, 2]})
    expected = read([(1, 2), (2, big, 0.5), (big, 1, 2)], format="edges")
    assert read(stored(frame), format="edges") == expected
    assert read(stored(frame), format="edges", columns=["source", "TARGET", "weight"]) == expected


def test_other_ids_stay_text(names):
    ids = ["007", "7", "1e3", "1000", "1.10", "1.1", "NA", "null", "02.0", "1,000", "1"]
    assert names("\t".join(ids), "baskets", separator="\t") == {*ids}
    assert names("1,2.0 / 2.00,3.0 / 3e+00,1e+05") == {"1", "2", "3", "100000"}
    assert names([[1.0, np.nan, "a"], np.array([2.0, 1.0])], "baskets") == {"1", "2", "a"}
    assert names(np.array([[1.0, 2.0], [2.0, 3.0]])) == {"1", "2", "3"}


def test_baskets_and_texts_come_from_every_form(read, stored):
    baskets = pd.DataFrame([["tea", "milk", None], ["soap", "tea", "jam"]])
    assert read(stored(baskets), format="baskets") == [["milk", "tea"], ["jam", "soap", "tea"]]
    posts = pd.DataFrame({"Title": ["Tea, hot", None], "n": [1, 2], "body": ["a\nb", 'c; "d"']})
    assert read(stored(posts), field="title") == [["tea", "hot"]]
    assert read(stored(posts), columns=["body", "Title"]) == [["a"], ["b"], ["tea", "hot"], [*"cd"]]


def test_a_column_of_lists_holds_baskets(read, tmp_path):
    frame = pd.DataFrame({"user": [7, 8], "items": [["tea", "milk"], ["soap", "tea"]]})
    frame.to_parquet(path := tmp_path / "table")
    for corpus in (frame, path):
        found = read(corpus, format="baskets", columns=["items"])
        assert found == [["milk", "tea"], ["soap", "tea"]]


@pytest.mark.parametrize(
    "text",
    [
        "origin,destination / a,b / b,c / c,a",
        "Routes, March 2020, final /  / SOURCE|Target / a|b /  / b|c / c|a",
        "Trips,,Load / from,to,weight / a,b,1 / b,c,1 / c,a,1",
        "from,to / a,b / from,to / b,c / c,a",
        '"from" "to" / "1" "a" "b" / "2" "b" "c" / "3" "c" "a"',
    ],
)
def test_a_header_with_known_names_is_found(read, saved, text):
    assert read(saved(text), format="edges") == read(TRIANGLE, format="edges")


@pytest.mark.parametrize("format", ["edges", "baskets", "adjacency"])
def test_a_row_that_may_be_a_header_is_asked_about(names, format):
    text = "left,right / a,b / b,c / c,a / a,c"
    with pytest.raises(InputError, match=r"line 1 .* may be a header.*--header or --no-header"):
        names(text, format)
    assert names(text, format, header=True) == {*"abc"}
    assert names(text, format, header=False) == {*"abc", "left", "right"}


def test_a_first_row_whose_names_return_late_is_data(names):
    assert len(names("x,y / " + "a,b / b,c / " * 200 + "c,x")) == 5


def test_columns_are_chosen_by_name_or_by_number(read, saved):
    expected = read([("a", "b", 2), ("b", "c", 1)], format="edges")
    named = saved('Flights, by year / year,n,To,From,note / 1999,2,b,a,"x\ny" / 2000,1,c,b,')
    assert read(named, format="edges", columns=["from", "to", "n"]) == expected
    bare = saved("1999:2:b:a / 2000:1:c:b")
    assert read(bare, format="edges", columns=[4, 3, 2], separator=":") == expected
    with pytest.raises(InputError, match="no column '5': it has 4 columns"):
        read(bare, format="edges", columns=[4, 5], separator=":")
    texts = saved("id:words / 1:Tea, hot")
    assert read(texts, field=2, separator=":", header=True) == [["tea", "hot"]]


def test_rows_that_lack_a_node_are_counted(names, stored):
    frame = pd.DataFrame({"from": [1, None, 2, 5], "to": ["a", "b", "a", None]})
    with pytest.warns(UserWarning, match="left out 2 rows"):
        assert names(stored(frame)) == {"1", "2", "a"}


def test_two_sides_are_kept_apart_or_asked_about(names, stored):
    log = stored(pd.DataFrame({"User": [1, 1, 2, 2], "item": [2, 3, 1, 3]}))
    with pytest.raises(InputError, match=r"user 1 and item 1 .*--bipartite or --no-bipartite"):
        names(log)
    assert names(log, bipartite=True) == {"user:1", "user:2", "item:1", "item:2", "item:3"}
    assert names(log, bipartite=False) == {*"123"}
    assert (
        names("% bip unweighted / 1 1")
        == names([(1, 1)], bipartite=True)
        == {"source:1", "target:1"}
    )


def test_the_keys_of_a_multigraph_are_asked_about(names):
    edges = nx.MultiGraph([(1, 2), (1, 2), (2, 3), (3, 4)]).edges
    with pytest.raises(InputError, match=r"may be a weight or not.*--columns 1-2"):
        names(edges)
    assert names(edges, columns="1-2") == {*"1234"}


def test_adjacency_lists(read, saved, tmp_path):
    lists = {1: [2, 3, 4], 2: [1, 3], 5: []}
    edges = [(node, other) for node in lists for other in lists[node]]
    with pytest.raises(InputError, match="--format adjacency"):
        read(saved("1 2 3 4 / 2 1 3"), format="edges")
    nx.write_adjlist(graph := nx.DiGraph(lists), tmp_path / "graph")
    forms = saved("1 2 3 4 / 2 1 3"), saved("1: 2 3 4 / 2: 1 3", "b"), tmp_path / "graph"
    for corpus in (*forms, lists, graph.adj, [[1, 2, 3, 4], [2, 1, 3]]):
        assert read(corpus, format="adjacency") == read(edges, format="edges")


@pytest.fixture
def moves(read):
    def moves(graph, **options):
        walks = read(graph, format="edges", walks=30, **options)
        return {*chain(*map(pairwise, walks))}

    return moves


def test_matrix_market(moves, read, saved):
    text = "%%MatrixMarket matrix coordinate pattern symmetric / %a, b; c / 4 4 2 / 2 1 / 3 2"
    assert read(saved(text), format="edges") == read([(2, 1), (3, 2)], format="edges")
    assert moves(saved(text), directed=True) == moves([(2, 1), (3, 2)])
    with pytest.raises(InputError, match="promises 2 entries, and has 1"):
        moves(saved(text.removesuffix(" / 3 2")))
    with pytest.raises(InputError, match="must be a coordinate matrix"):
        moves(saved("%%MatrixMarket matrix array real general / 1 2 / 1 / 0"))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.lil_matrix])
def test_sparse_matrices(moves, read, saved, kind):
    square, oblong = kind([[0, 2, 0.5], [0, 0, 1], [0, 0, 0]]), kind([[True, False, True]])
    expected = read([(0, 1, 2), (0, 2, 0.5), (1, 2, 1)], format="edges")
    assert read(square, format="edges") == expected
    assert moves(oblong, directed=True) == {("row:0", "column:0"), ("row:0", "column:2")}
    scipy.io.mmwrite(file := io.BytesIO(), oblong.astype(float))
    found = moves(saved(file.getvalue().decode()), directed=True)
    assert found == {("row:1", "column:1"), ("row:1", "column:3")}
    with pytest.raises(InputError, match='format="edges"'):
        read(square)


@pytest.mark.parametrize("labels", [("receipt_id", "sku", "at"), ("user", "item", "time"), "pqr"])
def test_an_event_log_is_no_baskets_until_it_is_grouped(read, stored, labels):
    events = [(1, "tea", 100), (1, "milk", 100), (2, "tea", 101), (2, "soap", 101)]
    frame = pd.DataFrame(events, columns=list(labels))
    with pytest.raises(InputError, match=r"event log.*--format events"):
        read(stored(frame), format="baskets")
    grouped = frame.groupby(labels[0])[labels[1]].agg(list)
    assert read(grouped, format="baskets") == [["milk", "tea"], ["soap", "tea"]]


def test_the_smallest_event_log_is_refused(names):
    with pytest.raises(InputError, match="event log"):
        names("receipt_id,sku / 1,tea / 1,milk", "baskets")


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ("{n},{items}", "2-"),
        ("order {n}x,{items}", "2-"),
        ("{items},2020-01-{n:02}", "1-3"),
    ],
)
def test_a_column_of_labels_beside_baskets_is_asked_about(names, row, columns):
    baskets = ["tea,milk,", "milk,honey,tea"] * 15
    text = " / ".join(row.format(n=n, items=items) for n, items in enumerate(baskets))
    with pytest.raises(InputError, match=r"may hold ids.*--columns 2-"):
        names(text, "baskets")
    assert names(text, "baskets", columns=columns) == {"tea", "milk", "honey"}
    assert len(names(text, "baskets", columns="1-")) == 33


def test_two_separators_that_fit_alike_are_asked_about(read, saved):
    with pytest.raises(InputError, match=r"by ';' or by ','.*--separator"):
        read(path := saved("1;a,b / 2;c,d"), field=2)
    assert read(path, field=2, separator=",") == [["b"], ["d"]]


def test_one_line_says_what_was_read(saved, tmp_path, caplog, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("Roads / From;To;Weight / a;b;1 / b;c;0 / b;d;2")
    command = "stage data.csv -o out --format edges --columns from,to,3 --rows 8"
    assert main(command.split()) == 0
    assert capsys.readouterr().out.splitlines()[0] == (
        "read 'data.csv' (separator ';', header on line 2, columns 'From', 'To', 'Weight'): "
        "2 edges, 4,800 tokens, 3 distinct words; left out 1 edges of weight 0; first 'a', 'b', 'd'"
    )
    with caplog.at_level(logging.INFO, "w2v_input"):
        stage(pd.Series(["a b a b c", None]), "texts", min_count=2, rows=8)
    assert caplog.messages[0] == (
        "read the Series: 5 tokens, 3 distinct words; left out 1 missing texts, 1 rare words; "
        "first 'a', 'b', 'c'"
    )


@pytest.mark.parametrize(
    "options", [{}, {"field": "b"}, {"format": "edges"}, {"format": "baskets"}]
)
def test_a_long_run_of_spaces_is_passed_at_once(read, saved, options):
    """A pattern that took the square of the length would outlast the test's time-out."""
    spaces = " " * 400_000
    lines = "a,b / b,c" if options else "b c"
    assert read(saved(spaces + lines + spaces, "data"), **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Row,Start,End,Source,Target,Weight / 1,5,6,a,b,1 / 2,5,6,b,c,1 / 3,5,6,c,a,1", {}),
        ("# From\tTo / a\tb / b\tc / c\ta", {"header": True}),
        ("a::b::5::978300760 / b::c::3::1 / c::a::1::2", {"separator": "::", "columns": "1-2"}),
        ('s\tt\ttitle / a\tb\t"Open / b\tc\tx / c\ta\tsaid"', {"columns": ["s", "t"]}),
        ('"from" "to" / "2" "a" "b" / "5" "b" "c" / "9" "c" "a"', {}),
        ("a b {'x': {'weight': 0}, 'weight': 1} / b c {} / c a {}", {}),
    ],
)
def test_edges_as_other_programs_write_them(read, saved, text, options):
    assert read(saved(text), format="edges", **options) == read(TRIANGLE, format="edges")


def test_rows_above_a_row_with_known_names_are_data(names):
    assert names("a b / b c / start end 3 / c a") == {*"abc", "start", "end"}


def test_a_header_of_one_cell(names):
    assert names("items / a,b / b,c / d,a", "baskets", header=True) == {*"abcd"}
    assert names(pd.DataFrame({"items": [["a", "b"]]}), "baskets") == {*"ab"}


def test_numbers_that_may_be_names_or_positions_are_asked_about(names):
    frame = pd.DataFrame([("a", "b", "x")])
    with pytest.raises(InputError, match=r"names or positions.*1-2"):
        names(frame, columns=[1, 2])
    assert names(frame, columns="2-3") == {"b", "x"}
    assert names(frame, columns="1-2") == names(frame, columns=[0, 1]) == {"a", "b"}


def test_times_in_the_place_of_weights_are_asked_about(names):
    with pytest.raises(InputError, match="weights or times"):
        names("1 2 1082040961")


@pytest.mark.parametrize(
    "row", ["{}: {}, {}", "{}:{},{}", "{}\t{} {}", "{} : {} {}", "{} -> {},{}"]
)
def test_adjacency_lists_with_two_separators(read, saved, row):
    found = read(saved(f"{row.format(1, 2, 3)} / {row.format(2, 4, 3)}"), format="adjacency")
    assert found == read([(1, 2), (1, 3), (2, 4), (2, 3)], format="edges")


def test_adjacency_lists_of_names(read, saved):
    lists, expected = {"a": ["b", "c"], "b": ["c"]}, [("a", "b"), ("a", "c"), ("b", "c")]
    graph = nx.DiGraph(lists)
    for corpus in (saved("a: b, c / b: c,"), lists.items(), pd.Series(lists), graph.adj.items()):
        found = read(corpus, format="adjacency", directed=True)
        assert found == read(expected, format="edges", directed=True)


def test_a_dense_matrix_is_refused(read):
    graph = nx.path_graph("abcd")
    for matrix in (nx.to_pandas_adjacency(graph), 3 * nx.to_numpy_array(graph)):
        with pytest.raises(InputError, match=r"dense matrix.*csr_array"):
            read(matrix, format="adjacency")
        assert len({*chain(*read(scipy.sparse.csr_array(matrix), format="adjacency"))}) == 4
    with pytest.raises(InputError, match="a column for each item"):
        read(2 * nx.to_pandas_adjacency(graph), format="baskets")


@pytest.mark.parametrize(
    "text",
    [
        "id\tdate, text\ttext / 1\tx\taa bb",
        "Reviews, text, 2025 / id;text / 1;aa bb",
        "id,text / 1,aa bb / id,text",
    ],
)
def test_a_columns_name_may_stand_elsewhere_too(read, saved, text):
    assert read(saved(text), field="text") == [["aa", "bb"]]


def test_a_long_cell_is_read_without_raising_the_limit_of_csv(read, saved):
    """This fails if Python no longer gives each copy of `_csv` a limit of its own."""
    assert len(read(saved("id,text / 1," + "word " * 50_000), field="text")[0]) == 50_000
    assert csv.field_size_limit() < 250_000


def test_histories_that_start_with_their_user_are_asked_about(names):
    text = " / ".join(f"{user},{user % 5},{user % 7},{user % 3}" for user in range(40, 0, -1))
    with pytest.raises(InputError, match="--columns 2-"):
        names(text, "histories")
    assert names(text, "histories", columns="2-") == {*"0123456"}


@pytest.mark.parametrize(
    ("text", "format", "cause"),
    [
        ("ann,1 2 3 / bob,2 3 4", "histories", "a whole list in one cell, as in '1 2 3'"),
        ('ann,"[11, 12]" / bob,"[12, 13]"', "histories", "a whole list in one cell"),
        ('ann,"tea,milk" / bob,"tea,jam"', "baskets", "longest item is 'tea,milk'.*of its own"),
        ("ann,1 2 / bob,2 3", "histories", "longest item is '1 2'"),
    ],
)
def test_a_list_in_one_cell_is_named(names, text, format, cause):
    with pytest.raises(InputError, match=cause):
        names(text, format, columns="2-", header=False)
