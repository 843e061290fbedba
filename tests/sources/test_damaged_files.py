"""Whatever is done to a source's file, using it gives a result or an `InputError`."""

import io
import tempfile
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import ChunkedFiles, InputError, SampledLookups, SequenceStore

FORMATS = Path(__file__).parents[1] / "formats"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Damaged floats overflow.


class Damaged(bytes):
    def __repr__(self):
        return self.summary  # Not the whole file.


def damaged(data, places):
    """Flips a bit or overwrites a byte in up to three places, and may cut the end off."""

    @st.composite
    def damage(draw):
        changed = bytearray(data)
        chosen = draw(st.lists(st.sampled_from(places), min_size=1, max_size=3))
        for place in chosen:
            flips = [changed[place] ^ 1 << bit for bit in range(8)]
            changed[place] = draw(st.sampled_from([*flips, 0, 255]))
        is_cut = draw(st.sampled_from([False] * 7 + [True]))
        result = Damaged(changed[: draw(st.integers(0, len(data)))] if is_cut else changed)
        result.summary = f"{len(result)} bytes, with { {at: changed[at] for at in chosen} }"
        return result

    return damage()


@pytest.fixture(scope="module")
def new_file(tmp_path_factory):
    root = tmp_path_factory.mktemp("damaged")

    def write(name, data):
        (path := Path(tempfile.mkdtemp(dir=root), name)).write_bytes(data)
        return path

    return write


def serve(open_batches):
    """Checks that the first batches hold something, unless there is an `InputError`."""
    with suppress(InputError):
        assert list(islice(open_batches(), 3))


STORE_USES = (
    lambda store: (len(store), store.version, [id in store for id in range(4)]),
    lambda store: (store[0].tolist(), store[2].dtype, store.metadata(2)),
    lambda store: [each.tolist() for each in store.select(3)],
    lambda store: store.select(name__gt="é0").ids,
    lambda store: repr(list(store.select().batches(2, fields=("values", "name"), threads=1))),
    lambda store: (store.append([[1, 2]]), store.delete(0), store.reclaim(), list(store)),
)


def store_results(path):
    """Returns the results of those `STORE_USES` that raise no `InputError`, by their index."""
    results = {}
    with suppress(InputError), SequenceStore(path) as store:
        for index, use in enumerate(STORE_USES):
            with suppress(InputError):
                results[index] = use(store)
    return results


def damaged_store(name):
    data = (FORMATS / name).read_bytes()
    # Most of the file is free space. And the first page, with the schema, would get most damage.
    used = np.flatnonzero(np.frombuffer(data, np.uint8)).tolist()
    return damaged(data, used) | damaged(data, [place for place in used if place > 3 * 4096])


@cache
def intact_results(new_file, name):
    return store_results(new_file("s.db", (FORMATS / name).read_bytes()))


@pytest.mark.parametrize(
    "name",
    ["version-2/store.db", pytest.param("version-2/compressed-store.db", marks=pytest.mark.slow)],
)
@settings(max_examples=25)
@given(data=st.data())
def test_a_damaged_store_gives_the_right_result_or_an_input_error(new_file, name, data):
    expected = intact_results(new_file, name)
    assert len(expected) == len(STORE_USES)
    results = store_results(new_file("s.db", data.draw(damaged_store(name))))
    assert results == {index: expected[index] for index in results}


@pytest.mark.slow
@given(damaged_store("version-1/store.db"))
def test_a_damaged_store_without_checksums_raises_nothing_else(new_file, data):
    if read := store_results(new_file("s.db", data)).get(1):
        values, _, metadata = read
        assert values and isinstance(metadata, dict)


def npy(descr, shape, values=b"\1\0\0\0" * 24):
    file, header = io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + values


VECTORS, IDS = npy("<f4", (4, 3)), npy("<i8", (4,), np.arange(4, dtype="<i8").tobytes())
ODD_NPY = st.builds(
    npy,
    st.sampled_from(["<f2", ">u8", "|b1", "<c8", "<U1", "|S0", "|V4", "|O", [], [("a", "<f4")]]),
    st.lists(st.sampled_from([4, 3, 1, 0, -1, 10**12, 2**64]), max_size=3).map(tuple),
)


@given(damaged(VECTORS, range(80)) | ODD_NPY)
def test_damaged_npy_files(new_file, data):
    serve(lambda: ChunkedFiles(new_file("x.npy", data), "npy", batch_size=2, threads=1))


@pytest.mark.parametrize(
    "data",
    [
        npy("|S0", (-1,)),
        npy("<f4", (10**12, 0)),
        npy("<f4", (2**62, 4)),
        npy("<U1", (2,), b"a\0\0\0\xff\xff\xff\xff"),
        VECTORS.replace(b"}", b" "),
    ],
    ids=["negative", "endless", "overflowing", "not-unicode", "unclosed"],
)
def test_a_damaged_npy_file_is_named(new_file, data):
    with pytest.raises(InputError, match=r"x\.npy"):
        list(ChunkedFiles(new_file("x.npy", data), "npy", batch_size=2))


@given(
    st.tuples(damaged(VECTORS, range(80)) | ODD_NPY, st.just(IDS))
    | st.tuples(st.just(VECTORS), damaged(IDS, [*range(80), *range(128, len(IDS))]) | ODD_NPY)
)
def test_damaged_lookup_tables(new_file, table):
    lists = new_file("lists.txt", b"0 | 1, 2\n3 | 0\n")
    files = map(new_file, ("vectors.npy", "ids.npy"), table)
    serve(lambda: SampledLookups(lists, *files, k=2, batch_size=2, threads=1))


def damaged_wav(format, subtype):
    soundfile.write(file := io.BytesIO(), np.zeros((50, 2)), 8000, subtype, format=format)
    return damaged(file.getvalue(), range(104))


@given(
    damaged_wav("WAV", "PCM_16") | damaged_wav("RF64", "FLOAT") | damaged_wav("WAV", "MS_ADPCM"),
    st.sampled_from([4, 10]),
)
def test_damaged_wav_files(new_file, data, hop):
    path = new_file("x.wav", data)
    serve(lambda: ChunkedFiles(path, "wav", window=10, hop=hop, batch_size=2, threads=1))
