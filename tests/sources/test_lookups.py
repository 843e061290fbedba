import gzip
import os
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from w2v_input import InputError, SampledLookups, write_table
from w2v_input._sources import lookups as module

IDS = np.array([7, 12, 905, 33, -4, 2**62, 0, 1, 2, 3])
VECTORS = np.c_[np.arange(10), np.arange(10) * 0.5, -np.arange(10)].astype("f4")
LISTS = f"7 | 12, 905, 33\n7 | -4\n{2**62} | 0, 1, 2, 3, 7, 12\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("ids.npy", IDS)
    np.save("vectors.npy", VECTORS)
    Path("lists.txt").write_text(LISTS)


def lookups(**options):
    options = {"k": 3, "batch_size": 1000, "shuffle": False} | options
    return SampledLookups("lists.txt", "vectors.npy", "ids.npy", **options)


def drawn(batches):
    """Each example's input ids."""
    return [ids for inputs, _ in batches for ids in IDS[inputs[..., 0].astype(int)].tolist()]


def test_serves_the_vectors_of_a_target_and_its_candidates():
    [(inputs, targets)] = lookups()
    np.testing.assert_array_equal(targets, VECTORS[[0, 0, 5]])
    np.testing.assert_array_equal(inputs, VECTORS[inputs[..., 0].astype(int)])
    first, second, third = drawn(lookups())
    assert (sorted(first), second) == ([12, 33, 905], [-4] * 3)
    assert len({*third} & {0, 1, 2, 3, 7, 12}) == 3


def test_every_ordered_draw_is_as_likely():
    Path("lists.txt").write_text("7 | 0, 1, 2, 3, 12\n" * 12000)
    counts = Counter(map(tuple, drawn(lookups())))
    assert len(counts) == 5 * 4 * 3
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 100  # Chi-squared, 59.


def test_a_short_list_is_used_evenly():
    Path("lists.txt").write_text("7 | 0, 1, 2\n" * 50)
    assert {tuple(sorted(Counter(each).values())) for each in drawn(lookups(k=8))} == {(2, 3, 3)}


def test_draws_differ_by_epoch_and_by_rank():
    Path("lists.txt").write_text("7 | 0, 1, 2, 3, 12, 33\n" * 40)
    first, second = (lookups(rank=rank, world_size=2) for rank in (0, 1))
    assert len({str(drawn(each)) for each in (first, first, second, second)}) == 4


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i2"])
@pytest.mark.parametrize("order", "CF")
def test_any_table_gives_the_same_stacks_and_their_means(dtype, order):
    expected = VECTORS.astype(dtype)[next(iter(lookups()))[0][..., 0].astype(int)]
    np.save("vectors.npy", VECTORS.astype(dtype, order=order))
    [(stacks, _)], [(means, _)] = lookups(), lookups(mean=True).dataset()
    np.testing.assert_array_equal(stacks, expected)
    np.testing.assert_allclose(means, expected.astype(float).mean(axis=1), rtol=1e-6)
    assert stacks.dtype.isnative


def test_a_table_larger_than_memory_gives_the_same(monkeypatch):
    expected = drawn(lookups())
    monkeypatch.setattr(module, "memory_size", lambda: 100)
    paged = lookups()
    assert drawn(paged) == expected
    assert paged._source._exceeds_memory == (os.name != "nt")  # Windows has no madvise.


def test_without_ids_they_are_the_rows():
    Path("lists.txt").write_text("9 | 4\n")
    [(inputs, targets)] = SampledLookups("lists.txt", "vectors.npy", k=1, batch_size=1)
    assert (inputs[0, 0, 0], targets[0, 0]) == (4, 9)
    Path("lists.txt").write_text("9 | -1\n")
    with pytest.raises(InputError, match=r"id -1, which is not in the table.*0 to 9"):
        SampledLookups("lists.txt", "vectors.npy", k=1, batch_size=1)


@pytest.mark.parametrize(
    "saved",
    [
        LISTS.replace(" ", "").encode(),
        LISTS.replace(" ", " \t ").replace("\n", " ,\n\n,,\n").encode(),
        LISTS.replace(",", "").encode(),
        LISTS.replace(" ", "\u00a0").encode(),
        LISTS.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
        LISTS.replace("\n", "\r").encode("utf-16"),
        LISTS.replace("| ", "| [").replace("\n", "]\n").encode(),
        "".join(f'"{line}"\n' for line in LISTS.splitlines()).encode(),
        gzip.compress(LISTS.encode(), mtime=0),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_gives_the_same(saved):
    expected = drawn(lookups())
    Path("lists.txt").write_bytes(saved)
    assert drawn(lookups()) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7 | 12, 8", "has the id 8, which is not in .*ids.npy"),
        ("8 | 12", "has the id 8"),
        ("7 |  ", "has an empty list"),
        ("7 | []", "has an empty list"),
        ("7 12, 33", "is malformed"),
        ("7 | 12,, 33", "is malformed"),
        ("7 | 12 33, 0", "is malformed"),
        ("7 | 1.0", "is malformed"),
        ("7 | 1 | 2", "is malformed"),
        ("| 1", "is malformed"),
        (f"7 | {2**63}", "has an id past int64"),
        (f"-{'9' * 5000} | 7", "has an id past int64"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(line, message):
    Path("lists.txt").write_text("7 | 12, 905, 33, 0, 1, 2, 3\n\n" * 45_000 + f"{line}\n7 | 0\n")
    with pytest.raises(InputError, match=f"line 90001 of .*lists.txt' {message}"):
        lookups()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: np.save("ids.npy", IDS[:9]), "an integer id for each of 10 vectors"),
        (lambda: np.save("ids.npy", IDS * 1.0), "it holds float64"),
        (lambda: np.save("ids.npy", [*IDS[:9], 12]), "rows 1 and 9 one id, 12"),
        (lambda: np.save("ids.npy", IDS.astype("u8")), "past int64"),
        (lambda: np.save("vectors.npy", IDS), "must hold a matrix"),
        (lambda: np.save("vectors.npy", VECTORS.astype(object)), "Python objects"),
        (lambda: os.truncate("vectors.npy", 200), "vectors.npy': it is cut short"),
        (lambda: Path("vectors.npy").write_text("1,2"), "is not a .npy file"),
        (lambda: os.remove("ids.npy"), "cannot read .*ids.npy"),
        (lambda: Path("lists.txt").write_text("\n"), "no candidate lists"),
    ],
)
def test_a_bad_file_is_named_also_after_a_good_one(spoil, message):
    lookups()
    spoil()
    with pytest.raises(InputError, match=message):
        lookups()


def test_the_lists_are_parsed_once_unless_their_index_is_harmed(monkeypatch):
    calls, parse = [], module.read_id_lines
    monkeypatch.setattr(module, "read_id_lines", lambda *a, **k: calls.append(1) or parse(*a, **k))
    expected = drawn(lookups(cache_dir="cache"))
    lookups(cache_dir="cache", k=2, seed=5)
    assert len(calls) == 1
    for count, file in enumerate(Path("cache").glob("*/*"), 2):
        os.truncate(file, 20)
        assert (drawn(lookups(cache_dir="cache")), len(calls)) == (expected, count)
    assert len(calls) == 4


def test_one_table_serves_under_two_sets_of_ids():
    first = lookups()
    np.save("other.npy", IDS[::-1])
    second = SampledLookups(
        "lists.txt", "vectors.npy", "other.npy", k=1, batch_size=9, shuffle=False
    )
    assert [next(iter(each))[1][0, 0] for each in (first, second)] == [0, 9]


def test_a_cache_that_cannot_be_written_is_named():
    with pytest.raises(InputError, match="give another cache_dir"):
        lookups(cache_dir="lists.txt")


@pytest.mark.posix("way to rewrite a mapped file")
def test_a_table_that_is_rewritten_while_in_use_is_named():
    batches = lookups()
    drawn(batches)
    np.save("vectors.npy", VECTORS[:2])
    with pytest.raises(InputError, match=r"vectors\.npy' has changed"):
        drawn(batches)


def test_a_table_is_written_from_lines_or_pairs():
    rows = zip(IDS, VECTORS.tolist(), strict=True)
    Path("vectors.txt").write_text("".join(f"{id}|{a:e} , {b},{c}\r\n" for id, (a, b, c) in rows))
    for source in ("vectors.txt", pairs := list(zip(IDS, VECTORS, strict=True)), dict(pairs)):
        table = write_table(source, "table", overwrite=True)
        assert sorted(os.listdir(table)) == ["ids.npy", "vectors.npy"]
        np.testing.assert_array_equal(np.load("table/ids.npy"), IDS, strict=True)
        np.testing.assert_array_equal(np.load("table/vectors.npy"), VECTORS, strict=True)
    options = {"k": 3, "batch_size": 9, "shuffle": False}
    assert drawn(SampledLookups("lists.txt", "table", **options)) == drawn(lookups())


def test_a_table_is_written_in_bounded_memory():
    def pairs(row=np.empty(1000)):  # noqa: B008
        for id in range(20_000):
            row[:] = id
            yield id, row

    write_table([(0, [0])], "warm")
    tracemalloc.start()
    write_table(pairs(), "table")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    vectors = np.load("table/vectors.npy", mmap_mode="r")
    assert peak < vectors.nbytes / 4
    np.testing.assert_array_equal(vectors[:, -1], np.arange(20_000))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 | 1, 2\n\n2 | 1\n", "line 3 of 'v.txt' has 1 values, the first has 2"),
        ("1 | 1\n2 | 2\n\n1 | 3\n", "lines 1 and 4 of 'v.txt' have one id, 1"),
        ("1 | 0,5 0,25\n", "line 1 of 'v.txt' is malformed"),
        ("1 | 1\n2 | 1e39\n", "line 2 .* not a finite float32"),
        ("", "no vectors"),
        ([(1, [1]), (2.5, [1])], "pair 2 of vectors must be an int64 id"),
        ([(1, [1]), (2, [np.nan])], "pair 2 .* not a finite"),
    ],
)
def test_bad_vectors_are_named_and_the_old_table_stays(source, message, contents):
    before = contents(write_table([(5, [5])], "table"))
    if isinstance(source, str):
        Path("v.txt").write_text(source)
    with pytest.raises(InputError, match=message):
        write_table("v.txt" if isinstance(source, str) else source, "table", overwrite=True)
    with pytest.raises(InputError, match="give overwrite=True"):
        write_table([(6, [6])], "table")
    assert contents("table") == before


def test_a_tables_files_are_synced_before_they_get_their_names(tmp_path, monkeypatch):
    synced, fsync = {}, os.fsync

    def note_size(descriptor):
        fsync(descriptor)
        if not (tmp_path / "table/ids.npy").exists():
            status = os.fstat(descriptor)
            synced[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", note_size)
    write_table({7: [1, 2]}, tmp_path / "table")
    for name in ("vectors.npy", "ids.npy"):
        status = (tmp_path / "table" / name).stat()
        assert synced[status.st_ino] == status.st_size
