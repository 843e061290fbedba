"""Baskets and graphs, from files and from Python."""

import itertools
from collections import Counter

import numpy as np
import pytest

from w2v_input import InputError, stage
from w2v_input._corpus import walks
from w2v_input._staging.manifest import read_manifest


@pytest.fixture
def read(read, saved):
    def read_items(corpus, format, **options):
        return read(saved(corpus) if isinstance(corpus, str) else corpus, format=format, **options)

    return read_items


BASKETS = [["Tea", "café noir", "whole milk"], ["Tea", "rolls/buns"]]


@pytest.mark.parametrize(
    "corpus",
    [
        "whole milk,Tea,café noir\nrolls/buns,Tea\n",
        "\ufeffTea , whole\xa0milk, cafe\u0301 noir,Tea\r\n\r\nsoap\r\nTea,,rolls/buns",
        'sep=;\nMy shop;;\nItem 1;Item 2;Item 3\n"whole milk";Tea;café noir\nTea;rolls/buns;\n',
        "0\t1\t2\nwhole milk\tTea\tcafé noir\nrolls/buns\tTea\t\n",
        ",0,1,2\n0,whole milk,Tea,café noir\n1,rolls/buns,Tea,\n",
        "Item(s),Item 1,Item 2,Item 3\n3,whole milk,Tea,café noir\n2,rolls/buns,Tea,\n",
        '"whole milk" Tea "café noir"\nrolls/buns Tea\n',
        [{"whole milk", "Tea", "café noir"}, ("rolls/buns", "Tea", "Tea"), ["soap"], []],
    ],
)
def test_baskets_however_they_are_written(read, corpus):
    assert read(corpus, "baskets") == BASKETS


def test_names_may_hold_other_separators_or_be_numbered(read):
    assert read("milk 1,5%;tea\nsoap;tea\n", "baskets")[0] == ["milk 1,5%", "tea"]
    assert read('"a, b",12" pizza\n', "baskets") == [['12" pizza', "a, b"]]
    assert read("a,b c,d\n", "baskets", separator=" ") == [["a,b", "c,d"]]
    assert read("item1,item2\nitem2,item7\n", "baskets")[0] == ["item1", "item2"]
    assert read("1 2 3\n7 8\n", "baskets")[0] == ["1", "2", "3"]
    assert read([[7, 12], np.array([3, 1])], "baskets") == [["12", "7"], ["1", "3"]]


EDGES = [("1", "2", 1), ("2", "3", 2.5), ("3", "4", 1)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "corpus",
    [
        "1 2\n2 3 2.5\n3   4 1\n",
        "# Nodes: 4, edges: 3\n% more\n1\t2\t1\r\n2\t3\t2.5\r\n3\t4\t1\r\n",
        "My graph;;\npaper1;paper2;weight\n1;2;1\n2;3;2,5\n3;4;1\n",
        "Id,Source,Target,Type,Weight\n0,1,2,x,1\n1,2,3,x,2.5\n2,3,4,x,1\n",
        "1 2 {}\n2 3 {'colour': 'red', 'weight': 2.5}\n3 4 {'colour': 'red'}\n",
        [(1, 2), (2, 3, {"weight": 2.5}), (np.int64(3), "4", None)],
    ],
)
def test_edges_however_they_are_written(read, corpus):
    assert read(corpus, "edges") == read(EDGES, "edges")


def test_a_column_that_may_hold_weights_is_asked_about(read):
    text, edges = "from,to,year\nNew York,#b,1999\n#b,c,5\n", [("New York", "#b"), ("#b", "c")]
    with pytest.raises(InputError, match=r"'year' .* may hold weights.*--columns"):
        read(text, "edges")
    assert read(text, "edges", columns="1-2") == read(edges, "edges")
    assert read(text.replace("1999", "road"), "edges") == read(edges, "edges")


def test_a_header_is_told_from_an_edge_with_such_names(read):
    for text, nodes in {
        "person1,person2\nAda,Bo\n": {"Ada", "Bo"},
        "node1,node2\nnode2,node3\n": {"node1", "node2", "node3"},
    }.items():
        assert {*itertools.chain(*read(text, "edges"))} == nodes


def test_a_comma_in_a_weight_marks_thousands_or_decimals(read):
    with pytest.raises(InputError, match=r"'1,200', in line 2 .* thousands or decimals"):
        read("a\tb\t900\nb\tc\t1,200\n", "edges")
    assert read('a,b,900\nb,c,"1,200"\n', "edges") == read("a,b,900\nb,c,1200\n", "edges")
    for points, plain in [("1.200", "1200"), ("2.000", "2000"), ("1.200,5", "1200.5")]:
        found = read(f"a;b;900,5\nb;c;{points}\n", "edges")
        assert found == read(f"a,b,900.5\nb,c,{plain}\n", "edges")
    assert read("a;b;0,5\nb;c;1,200\n", "edges") == read("a,b,0.5\nb,c,1.2\n", "edges")


def test_walks_take_edges_by_their_weight(read):
    edges = [("x", "y", 1e30), ("hub", "a", 1), ("b", "hub", 2), ("hub", "b", 1), ("hub", "hub", 4)]
    found = read(edges, "edges", walks=50, walk_length=100)
    assert Counter(walk[0] for walk in found) == dict.fromkeys(["x", "y", "hub", "a", "b"], 50)
    assert {*map(len, found)} == {100}
    steps = Counter(step for walk in found for step in itertools.pairwise(walk))
    assert {*steps} == {each for a, b, _ in edges for each in ((a, b), (b, a))}
    taken = np.array([steps["hub", node] for node in ("a", "b", "hub")])
    np.testing.assert_allclose(taken / taken.sum(), [1 / 8, 3 / 8, 4 / 8], atol=0.02)
    assert found != read(edges, "edges", walks=50, walk_length=100, seed=2)


def test_a_directed_walk_stops_at_a_dead_end(read):
    assert read("a b\nb c\n", "edges", directed=True, walks=1) == [[*"abc"], [*"bc"], ["c"]]


def test_a_large_graph_gets_fewer_walks_in_batches_that_change_nothing(read, monkeypatch):
    expected = read(EDGES, "edges", walks=2)
    monkeypatch.setattr(walks, "_ENOUGH_TOKENS", 2 * 4 * 40)
    monkeypatch.setattr(walks, "_BATCH_TOKENS", 3 * 40)
    monkeypatch.setattr(walks, "_BATCH_EDGES", 2)
    assert read(EDGES, "edges") == expected


@pytest.mark.parametrize(
    ("corpus", "format", "options", "cause"),
    [
        ("tea\nsoap\n", "baskets", {}, "no basket holds two items"),
        ('a,b\n"c,d\n', "baskets", {}, "quotes .* from line 2"),
        ("order_id,product\n1,tea\n1,soap\n", "baskets", {}, "event log"),
        ("Transaction,Item\n1,tea\n1,soap\n", "baskets", {}, "event log"),
        ("a,b,c,d,e,f,g\n,2,,,,,6\n12,3,,,,,4\n", "baskets", {}, "a column for each item"),
        ("a,b\n1,2\n", "edges", {"columns": {"a", "b"}}, "columns must be a list"),
        ([{"a", "b"}], "edges", {"bipartite": True}, "must be a tuple or a list"),
        ("tea,soap\nTrue,False\nTrue,True\n", "baskets", {}, "a column for each item"),
        ("a b\nb c\nc d\nd wine_0,75l\n", "baskets", {}, "say which with --separator"),
        ("[1, 2]\n[2, 3]\n", "baskets", {}, "printed lists"),
        ("year,a,b,value\n2020,US,CN,3\n2021,DE,US,4\n", "edges", {}, "--columns 1-2"),
        ('["a", "b"]\n', "baskets", {}, "looks like JSON"),
        ("a,b\n", "baskets", {"window": 3}, "window=3 has no use"),
        ("a,b\n", "baskets", {"separator": '"'}, "no quote"),
        ("a b\n", "text", {"walks": 3}, "give the format 'edges'"),
        ("", "edges", {}, "the graph is empty"),
        ("a b\nc\n", "edges", {}, "line 2 .* is not an edge"),
        ("a b 1 1999\n", "edges", {}, "line 1 .* is not an edge"),
        ("a b 1\nb c -1\n", "edges", {}, "line 2 .* has '-1'"),
        ("a b cites\n", "edges", {}, "weight must be a number"),
        ("a b\n", "edges", {"walk_length": 1}, "walk_length must be"),
        ([("a", "b", float("inf"))], "edges", {}, "row 1 .* has 'inf'"),
        ([("a", None)], "edges", {}, "row 1 .* is not an edge"),
        ([("a", "b"), 3], "edges", {}, "row 2 of a graph must be a tuple"),
        ([{"source": 1, "target": 2}], "edges", {}, "row 1 of a graph must be a tuple"),
        ({"a": [("b", 9)]}, "adjacency", {}, "a node and its weight"),
        ({"a": ["b"], "b": None}, "adjacency", {}, "row 2 of a graph must be a tuple"),
        (Counter({("a", "b"): 3}), "edges", {}, r"give edges as \(source, target, weight\)"),
        ("a b\n", "edges", {"field": 1}, "use columns"),
        ("a b\n", "edges", {"columns": [1]}, "two or three columns"),
        ("a b\n", "edges", {"columns": [1.5]}, "columns must be"),
        ("a b\n", "edges", {"header": 0}, "header must be True or False"),
        ([("a", "b"), ("c",)], "edges", {}, "row 2 .* is not an edge"),
    ],
)
def test_bad_input_names_its_cause(read, corpus, format, options, cause):
    with pytest.raises(InputError, match=cause):
        read(corpus, format, **options)


@pytest.mark.parametrize(("p", "q", "far"), [(0.25, 4, 1), (4, 0.5, 3), (1e-3, 1, 1), (50, 50, 2)])
def test_p_and_q_weigh_a_move_by_the_node_before(read, p, q, far):
    edges = [("from", "hub"), ("from", "near"), ("hub", "near"), ("hub", "far", far)]
    found = read(edges, "edges", p=p, q=q, walks=12_000, walk_length=3)
    taken = Counter(walk[2] for walk in found if walk[:2] == ["from", "hub"])
    expected = np.array([1 / p, 1, far / q])
    shares = [taken[node] / taken.total() for node in ("from", "near", "far")]
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.02)


@pytest.mark.parametrize("collection", [list, frozenset, np.array])
def test_a_nodes_neighbours_may_be_any_collection(read, collection):
    rows = [(1, collection([2, 3])), (2, collection([3]))]
    assert read(rows, "adjacency") == read([(1, 2), (1, 3), (2, 3)], "edges")


def test_a_set_is_an_edge_only_if_its_order_means_nothing(read):
    pairs = [(f"a{i}", f"b{i // 2}") for i in range(30)]
    edges = list(map(set, pairs))
    assert read(edges, "edges") == read(pairs, "edges")
    for options in ({"format": "edges", "directed": True}, {"format": "adjacency"}):
        with pytest.raises(InputError, match="must be a tuple or a list"):
            read(edges, **options)
    with pytest.raises(InputError, match="sentence 1 is a set"):
        read(edges, "text")


def test_a_set_as_the_corpus_is_staged_in_one_order(tmp_path):
    baskets = [[f"a{i:02}", f"b{i % 4}"] for i in range(30)]
    stage(baskets, tmp_path / "list", format="baskets")
    stage({*map(frozenset, baskets)}, tmp_path / "set", format="baskets")
    one, other = (read_manifest(str(tmp_path / name)).shards for name in ("list", "set"))
    assert one == other


def test_a_set_of_neighbours_is_read_in_one_order(read):
    names = [f"node{i:02}" for i in range(30)]
    walks = read({"hub": names}, format="adjacency")
    assert read({"hub": set(names)}, format="adjacency") == walks
    assert read([("hub", set(names))], format="adjacency") == walks
