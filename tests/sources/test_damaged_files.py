"""A damaged file gives what it holds or an `InputError`. One that still makes sense is served."""

import io
import math
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, settings
from hypothesis import strategies as st

from w2v_input import ChunkedFiles, InputError, SampledLookups, SequenceStore

FORMATS = Path(__file__).parents[1] / "formats"
IN_ORDER = {"shuffle": False, "threads": 1}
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


def served(open_batches):
    """Returns an epoch's batches, or None if there is an `InputError`."""
    with suppress(InputError):
        batches = list(open_batches())
        assert batches
        return batches
    return None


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
    assert len(intact_results(new_file, "version-1/store.db")) == len(STORE_USES)
    if read := store_results(new_file("s.db", data)).get(1):
        values, _, metadata = read
        assert values and isinstance(metadata, dict)


def npy(descr, shape, values=b"\1\0\0\0" * 24):
    file, header = io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + values


VECTORS = npy("<f4", (4, 3), np.arange(24, dtype="<f4").tobytes())
IDS = npy("<i8", (4,), np.arange(4, dtype="<i8").tobytes())
ODD_NPY = st.builds(
    npy,
    st.sampled_from(["<f2", ">u8", "|b1", "<c8", "<U1", "|S0", "|V4", "|O", [], [("a", "<f4")]]),
    st.lists(st.sampled_from([4, 3, 1, 0, -1, 10**12, 2**64]), max_size=3).map(tuple),
)


def numbers_in(data):
    """Returns the array of numbers that a `.npy` file holds, or None if it holds none."""
    file = io.BytesIO(data)
    with suppress(Exception):  # A damaged header raises whatever Python's parser does.
        assert np.lib.format.read_magic(file) == (1, 0)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        assert dtype.kind in "biufc" and min(shape) > 0
        values = np.frombuffer(file.read(), dtype, math.prod(shape))
        return values.reshape(shape, order="F" if is_fortran else "C")
    return None


@given(damaged(VECTORS, range(80)) | ODD_NPY)
@example(VECTORS)
@example(VECTORS.replace(b"(4, 3)", b"(6, 2)"))
def test_damaged_npy_files(new_file, data):
    path = new_file("x.npy", data)
    batches = served(lambda: ChunkedFiles(path, "npy", batch_size=2, **IN_ORDER))
    if (rows := numbers_in(data)) is not None:
        assert batches
        np.testing.assert_array_equal(np.concatenate(batches), rows)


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
@example((VECTORS, IDS))
@example((VECTORS.replace(b"<f4", b"<i4"), IDS.replace(b"(4,), ", b"(4,1),")))
def test_damaged_lookup_tables(new_file, table):
    lists = new_file("lists.txt", b"0 | 1\n3 | 2\n")
    files = map(new_file, ("vectors.npy", "ids.npy"), table)
    batches = served(lambda: SampledLookups(lists, *files, k=1, batch_size=2, **IN_ORDER))
    vectors, ids = map(numbers_in, table)
    is_matrix = vectors is not None and vectors.ndim == 2 and vectors.dtype.kind in "fiu"
    has_ids = ids is not None and ids.dtype.kind in "iu" and sorted(ids.flat) == [0, 1, 2, 3]
    if is_matrix and has_ids and ids.shape in ((len(vectors),), (len(vectors), 1)):
        assert batches
        [(inputs, targets)], by_id = batches, vectors[ids.reshape(-1).argsort()]
        np.testing.assert_array_equal(inputs[:, 0], by_id[[1, 2]])
        np.testing.assert_array_equal(targets, by_id[[0, 3]])


def wav(format, subtype):
    signal = np.linspace(-0.5, 0.5, 100).reshape(50, 2)
    soundfile.write(file := io.BytesIO(), signal, 8000, subtype, format=format)
    return file.getvalue()


WAVS = [wav("WAV", "PCM_16"), wav("RF64", "FLOAT"), wav("WAV", "MS_ADPCM")]


def has_damage_only_in_its_sound(data):
    return any(
        len(data) == len(whole) and data.startswith(whole[: whole.index(b"data") + 8])
        for whole in WAVS
    )


@given(st.one_of(damaged(whole, range(104)) for whole in WAVS), st.sampled_from([4, 10]))
@example(WAVS[0], 4)
@example(WAVS[1], 10)
@example(WAVS[2], 10)
def test_damaged_wav_files(new_file, data, hop):
    path = new_file("x.wav", data)
    batches = served(
        lambda: ChunkedFiles(path, "wav", window=10, hop=hop, batch_size=2, **IN_ORDER)
    )
    assert batches or not has_damage_only_in_its_sound(data)
    if batches:
        signal, _ = soundfile.read(path, dtype="float32", always_2d=True)
        windows = [signal[start : start + 10] for start in range(0, len(signal) - 9, hop)]
        np.testing.assert_array_equal(np.concatenate(batches), windows)
