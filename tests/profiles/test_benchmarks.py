"""Each benchmark runs to its end on a tiny input, and gives the tables that the README shows.

They run in this process, which spares an import of TensorFlow for each. Nothing asserts a time.
"""

import gzip
import json
import os
import re
import runpy
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import combinations, permutations
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from gensim.models.fasttext import FastText, save_facebook_model

from profiles import registry, saving
from profiles.__main__ import parse
from profiles.common import scoring
from profiles.common.cgroups import limited_group
from profiles.common.processes import Cost
from profiles.word2vec.chart import draw
from profiles.word2vec.peer_trainers import FASTTEXT_MODEL
from w2v_input._cli.main import main

pytestmark = pytest.mark.slow
CGROUP = os.getenv("W2V_INPUT_TEST_CGROUP")
# A sentence has words from one row or one column. So a word is similar to those that share either,
# and any rectangle of words is an analogy.
GRID = np.array([[f"{row}a{column}o" for column in "bcdfghjk"] for row in "lmnprstv"])


def run(name, *arguments):
    options = vars(parse([name, *map(str, arguments)]))
    del options["name"], options["save"], options["label"], options["cores"]
    report = registry.load(name).run(**options)
    for table in report.tables.values():
        assert table.rows
        assert not re.search(r"\b(nan|inf)", table.markdown())
    stored = saving.read_runs(name).values()
    assert {key for each in stored for key in each["tables"]} <= report.tables.keys()
    shown = re.findall(rf"<!-- results: {name}\.(\w+)", (saving.FOLDER / "README.md").read_text())
    assert set(shown) <= report.tables.keys()
    return report


def column(table, name):
    return [row[table.header.index(name)] for row in table.rows]


def numbers(table, name):
    return np.array([float(cell.replace(",", "").rstrip("%")) for cell in column(table, name)])


def assert_like_stored(report, key, naming_columns=1):
    """The header, and the columns that name the rows, are those of the stored table."""
    table, stored = report.tables[key.partition(".")[2]], saving.stored_table(key)
    assert table.header == stored.header
    for name in stored.header[:naming_columns]:
        assert column(table, name) == column(stored, name)


def assert_scored(table, rows=slice(None)):
    """These rows have learnt the grid. By chance, the scores would be 0 and 0.02."""
    similarity, analogy = numbers(table, "Similarity"), numbers(table, "Analogy")
    assert (abs(similarity) <= 1).all() and (abs(analogy - 0.5) <= 0.5).all()
    assert similarity[rows].min() > 0.5
    assert analogy[rows].min() > 0.5


def write_pairs(path, grid):
    """Rates two words 1 if they share a row or a column, and 0 otherwise."""
    pairs = combinations(grid.ravel(), 2)
    path.write_text("".join(f"{a}\t{b}\t{int(a[0] == b[0] or a[2] == b[2])}\n" for a, b in pairs))
    return path


@pytest.fixture(scope="module")
def words():
    return GRID.ravel().tolist()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("benchmarks") / "corpus.txt", np.random.default_rng(0)
    lines = rng.choice(np.concatenate([GRID, GRID.T]), 600)
    np.savetxt(path, [rng.choice(line, 10) for line in lines], "%s")
    return path


@pytest.fixture(scope="module")
def own_pairs(corpus):
    return write_pairs(corpus.with_name("own.tsv"), GRID[2:6, 2:6])


@pytest.fixture(scope="module")
def questions(corpus):
    corners = (GRID[np.ix_(pair, pair)].ravel() for pair in permutations(range(len(GRID)), 2))
    path = corpus.with_name("questions.txt")
    path.write_text(": grid\n" + "".join(f"{' '.join(each)}\n" for each in corners))
    return path


@pytest.fixture(scope="module", autouse=True)
def sets_that_the_corpus_teaches(corpus, questions):
    parts = {"wordsim353.tsv": GRID[:4, :4], "simlex999.txt": GRID[4:, 4:]}
    sets = [write_pairs(corpus.with_name(name), part) for name, part in parts.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "_PAIRS", sets)
        patch.setattr(scoring, "_ANALOGIES", questions)
        yield


@pytest.fixture(autouse=True)
def fewer_processes(monkeypatch):
    """A process takes seconds to import TensorFlow, so these run their commands in this one."""

    def run_cli(*arguments):
        assert main(list(map(str, arguments))) == 0
        return Cost(seconds=1, peak_bytes=10**9, epoch_ends=[])

    def small_fasttext(module, name, corpus, folder, *settings):
        """fastText itself is optional, and would write 800 MB."""
        model = FastText(corpus_file=str(corpus), bucket=100, epochs=1)
        save_facebook_model(model, str(folder / FASTTEXT_MODEL))
        return Mock(wait=lambda: Cost(seconds=2, peak_bytes=10**9, epoch_ends=[]))

    monkeypatch.setattr(registry.load("subwords"), "Process", small_fasttext)
    for name in ("subwords", "continuing"):
        monkeypatch.setattr(registry.load(name), "run_cli", run_cli)


@pytest.fixture
def modules_run_here(monkeypatch):
    """For benchmarks that start many processes, each of which would import TensorFlow."""

    def start(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, module, raising=False)
        runpy.run_module(module, run_name="__main__")
        return Mock(wait=lambda: Cost(seconds=1, peak_bytes=10**9, epoch_ends=[]))

    monkeypatch.setattr("profiles.towers.tower_text.Process", start)


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Unless the environment names a control group, a plain file stands in for one."""
    if CGROUP:
        return CGROUP
    group = nullcontext(tmp_path / "members")
    monkeypatch.setattr(registry.load("tables_on_disk"), "limited_group", lambda *_: group)
    return tmp_path


LIKE_PWORD2VEC = """
import sys, gensim
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
model = gensim.models.Word2Vec(corpus_file=given["-train"], vector_size=int(given["-size"]), sg=1)
model.wv.save_word2vec_format(given["-output"], binary=given["-binary"] == "1")
"""


@pytest.fixture(scope="module")
def peers(corpus, own_pairs):
    without = [] if find_spec("fasttext") else ["--no-fasttext"]
    with pytest.MonkeyPatch.context() as patch:
        # fastText 0.9.3 initialises a tenth of its table for each thread. The rest of a large table
        # is fresh, zeroed memory, but that of a tiny one can hold NaN. This makes malloc zero it.
        patch.setenv("MALLOC_PERTURB_", "255")
        program = corpus.with_name("pword2vec")
        program.write_text(f"#!{sys.executable}{LIKE_PWORD2VEC}")
        program.chmod(0o700)
        options = "--others", own_pairs, "--full", "--pword2vec", program
        return run("peers", corpus, *options, *without)


def test_subwords(corpus, questions, own_pairs):
    runs = run("subwords", corpus, questions, own_pairs).tables["runs"]
    assert column(runs, "Speed-up") == ["1.0", "2.0"]
    assert_scored(runs, rows=[1])  # fastText learns too little from so small a corpus.


def test_classifiers(tmp_path):
    labels = np.arange(300) % 2
    words = np.random.default_rng(0).integers(120, size=(300, 20)) + 120 * labels[:, None]
    lines = (
        f"{n}\t{' '.join(f'w{x}' for x in row)}\n" for n, row in zip(labels, words, strict=True)
    )
    (path := tmp_path / "texts.gz").write_bytes(gzip.compress("".join(lines).encode()))
    assert (
        numbers(run("classifiers", path, path, "--draws", 1).tables["accuracy"], "All").min() > 0.9
    )


def test_every_benchmark_has_a_test_here():
    assert [name for name in registry.BENCHMARKS if f"test_{name}" not in globals()] == []


def test_peers(peers, tmp_path):
    runs = peers.tables["runs"]
    names = column(runs, "Trainer")
    assert names[:3] == ["gensim skip-gram", "pWord2Vec", "gensim CBOW"]
    assert "5 times as fast as pWord2Vec" in peers.targets
    settings = ["cold", "thorough"]
    assert names[-3:] == ["w2v_input", *(f"w2v_input, {name}" for name in settings)]
    assert peers.tables["sets"].header[1:] == ["wordsim353", "simlex999", "own"]
    assert runs.rows[-3][4:] == runs.rows[-2][4:]  # The cold run has the same seed.
    assert_scored(runs, rows=[0, 1, -3, -2, -1])  # The other peers learn too little from it.
    assert column(peers.tables["post_processing"], "Similarity, analogy") == names[:1] + names[2:-3]
    draw(runs, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not find_spec("fasttext"), reason="fastText is not installed")
def test_peers_include_fasttext(peers):
    assert_like_stored(peers, "peers.post_processing")
    assert "thorough: both scores above fastText's" in peers.targets


def test_language(corpus, questions, own_pairs):
    runs, sets = run("language", corpus, questions, own_pairs).tables.values()
    assert column(runs, "Similarity") == column(sets, "own")
    assert_scored(runs)


def test_kernel(corpus):
    assert (numbers(run("kernel", corpus).tables["rates"], "A matrix product, GFLOP/s") > 0).all()


def test_one_call(corpus):
    report = run("one_call", corpus, "--rounds", 1)
    table = report.tables["costs"]
    assert column(table, "Program")[:2] == ["`w2v-input train`", "`w2v_input.train()`"]
    assert (numbers(table, "Peak GB") > 0).all()
    assert column(table, "Same `vectors.bin`") == ["yes", "yes", "yes"]
    assert not report.missed


def test_continuing(corpus, words):
    table = run("continuing", corpus, "--first", 4000, "--later", 2000).tables["scores"]
    names = ["The first 0.004M tokens", "Then the next 0.002M", "Both at once, afresh"]
    assert column(table, "Trained on") == names
    assert (numbers(table, "Words") == len(words)).all()
    assert_scored(table)


def test_tensorflow_step(corpus):
    report = run("tensorflow_step", corpus)
    assert_like_stored(report, "tensorflow_step.scores")
    assert_scored(report.tables["scores"])


def test_gpu():
    report = run("gpu", "--tokens", 2000, "--words", 50)
    assert_like_stored(report, "gpu.checks")
    assert report.targets["its first steps are the CPU's, within 1%"]


def test_the_programs_are_written_with_all_of_their_inputs(tmp_path):
    """Running them needs JAX."""
    registry.load("gpu").run(tokens=2000, words=50, write=str(tmp_path), vector_sizes=[8])
    for name in ("Word2Vec", "towers"):
        stored = np.load(tmp_path / f"{name}-8.npz")
        [parameters] = re.findall(r"@main\((.*?)\) ->", stored["program"].item())
        shapes = [re.findall(r"(\d+)x", each) for each in re.findall("tensor<.*?>", parameters)]
        assert [[*map(int, x)] for x in shapes] == json.loads(stored["about"].item())["shapes"]
        assert np.any(stored["output 1"] != stored["before 1"])


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
def test_run_programs(tmp_path):
    registry.load("gpu").run(tokens=2000, words=50, write=str(tmp_path), vector_sizes=[8])
    assert not run("run_programs", tmp_path).missed


def test_transformed(corpus_file):
    report = run("transformed", corpus_file, "--rounds", 1)
    assert_like_stored(report, "transformed.times")
    assert report.targets["the same vectors, byte for byte"]


def test_single_rows():
    report = run("single_rows", "--vocab-size", 32, "--rows", 64, "--rounds", 1)
    assert_like_stored(report, "single_rows.times")


def test_generators():
    table = run("generators", "--sizes", 32, "--cells", 32 * 128, "--rounds", 1).tables["rates"]
    assert column(table, "Path") == column(saving.stored_table("generators.rates"), "Path")
    assert column(table, "V = 32")[0].endswith("(1.0x)")


def test_stock_model(corpus):
    report = run("stock_model", corpus, "--rows", 512, "--epochs", 6, "--steps", 5)
    assert_scored(report.tables["scores"])
    assert_like_stored(report, "stock_model.scores", naming_columns=2)


def test_tower_text(corpus, modules_run_here):
    table = run("tower_text", corpus, "--seeds", 1).tables["runs"]
    assert column(table, "Model") == ["Word2Vec", "TwoTowers", "gensim skip-gram"]
    assert_scored(table, slice(2))


def test_tower_matrices(corpus):
    report = run("tower_matrices", corpus, "--rows", 512)
    assert_like_stored(report, "tower_matrices.runs", naming_columns=2)
    assert_scored(report.tables["runs"], slice(2))


def test_tower_attributes(tmp_path):
    """Each user keeps to one of 30 kinds, which have 8 items each."""
    rng = np.random.default_rng(0)
    lines = [[user, *user % 30 * 8 + rng.choice(8, 5, replace=False)] for user in range(600)]
    np.savetxt(tmp_path / "log.txt", lines, "%d")
    (tmp_path / "kinds.json").write_text(json.dumps({i: [1 + i // 8] for i in range(240)}))
    report = run("tower_attributes", tmp_path / "log.txt", tmp_path / "kinds.json", "--seeds", 1)
    assert_like_stored(report, "tower_attributes.scores")
    assert numbers(report.tables["scores"], "Hit rate").min() > 0.9
    assert float(column(report.tables["scores"], "Among withheld items")[-1]) > 0.9  # Chance: 0.4.


def test_cores(corpus, own_pairs):
    tables = run("cores", corpus, "--rounds", 1, "--pairs", own_pairs).tables
    assert column(tables["times"], "Cores")[0] == "1"
    assert_scored(tables["scores"], slice(-1))


def test_graphs(tmp_path):
    """Two cliques of 20 nodes, each of one class."""
    edges = [(a, b) for a in range(40) for b in range(a) if a % 2 == b % 2]
    np.savetxt(tmp_path / "edges.txt", edges, "%d")
    np.savetxt(tmp_path / "labels.txt", [(node, node % 2) for node in range(40)], "%d")
    report = run("graphs", tmp_path / "edges.txt", tmp_path / "labels.txt", "--seeds", 1)
    assert numbers(report.tables["scores"], "Micro F1, 90% labelled")[0] > 0.9


def test_events(tmp_path):
    """Each user goes 5 steps round a ring of 60 items."""
    lines = [[user, *np.arange(user, user + 5) % 60] for user in range(120)]
    np.savetxt(tmp_path / "histories.txt", lines, "%d")
    table = run("events", tmp_path / "histories.txt", "--seeds", 1).tables["scores"]
    hit_rates = dict(zip(column(table, "Method"), numbers(table, "Hit rate"), strict=True))
    assert hit_rates["w2v_input"] == hit_rates["counting"] == 1 > 0.5 > hit_rates["popularity"]


def test_orders(tmp_path):
    """Each month a user takes the own staple, and the next of a ring of 60 items."""
    rows = [
        f"{user},{item},2024-0{month}-{10 + user % 9}"
        for user in range(120)
        for month in range(1, 6)
        for item in (f"staple{user % 30}", (user + month) % 60)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["u,i,t", *rows]))
    options = "--columns", *"uit", "--cuts", "2024-05-01", "--seeds", 1
    table = run("orders", tmp_path / "log.csv", *options).tables["scores"]
    assert column(table, "w2v_input") == ["0.100", "0.200"]  # All that an order has.
    assert numbers(table, "Popular")[1] < 0.1


def test_ranking():
    assert_like_stored(run("ranking", "--users", 50, "--items", 30), "ranking.times")


def test_large_run():
    report = run("large_run", "--tokens", 1000, "--words", 20)
    assert column(report.tables["runs"], "Words") == ["20", "60"]
    assert report.targets["within 4 GB"]


def test_tables_on_disk(cgroup):
    report = run("tables_on_disk", cgroup, "--tokens", 2000, "--words", 50, "--query", "100")
    assert_like_stored(report, "tables_on_disk.runs")
    assert report.missed == ["tables of twice the limit"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each of two workers needs a core")
def test_workers(corpus):
    report = run("workers", corpus, "--rounds", 1, "--more", 2)
    assert_like_stored(report, "workers.times")
    assert column(report.tables["traffic"], "Workers") == ["2"]
    assert report.targets["the same vectors"]


def test_lookups():
    pytest.importorskip("torch")
    report = run("lookups", "--rows", 100, "--width", 4, "--examples", 300, "--rounds", 1)
    assert_like_stored(report, "lookups.rates")
    assert (numbers(report.tables["rates"], "Stacks a second") > 0).all()


@pytest.mark.skipif(not CGROUP, reason="W2V_INPUT_TEST_CGROUP names no writable control group")
def test_a_control_group_is_made_and_removed():
    with limited_group(Path(CGROUP), 1 << 30) as members:
        assert members.read_text() == ""
    assert not members.parent.exists()


def test_chunked_files(corpus):
    pytest.importorskip("torch")
    sizes = "--files", 3, "--file-mb", 2, "--buffer-mb", 32
    report = run("chunked_files", corpus, *sizes, "--rounds", 1)
    assert_like_stored(report, "chunked_files.rates")
    assert_like_stored(report, "chunked_files.shuffles")
    assert numbers(report.tables["shuffles"], "Files in a batch")[-1] == 3  # A full shuffle.


def test_sequence_store():
    sizes = "--few", 10, "--many-long", 20, "--many-short", 30
    report = run("sequence_store", *sizes, "--turns", 1, "--rounds", 1)
    assert_like_stored(report, "sequence_store.rates", naming_columns=0)
    assert column(report.tables["rates"], "Store") == ["HDF5", "SequenceStore"] * 4
    assert (numbers(report.tables["rates"], "Size over raw") >= 1).all()
