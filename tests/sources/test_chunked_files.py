import gc
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import wave
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from w2v_input import ChunkedFiles, InputError
from w2v_input._sources.chunk_readers import NpyReader

LINES = [f"{i} café{' x' * (i % 40)}" for i in range(300)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")


def in_order(reader, **options):
    return list(ChunkedFiles("data", reader, batch_size=7, shuffle=False, **options))


def numbered_files(count, rows):
    for index in range(count):
        np.save(f"data/{index:02}.npy", np.arange(index * rows, (index + 1) * rows))


class Counting:
    """A reader of one's own."""

    def __init__(self):
        self.reads, self.threads = Counter(), set()

    def __call__(self, path):
        self.reads[Path(path).name] += 1
        self.threads.add(threading.current_thread())
        return np.load(path)


@pytest.mark.slow
@given(
    st.lists(st.integers(0, 300), min_size=1, max_size=8).filter(any),
    st.integers(1, 90),
    st.integers(200, 20_000),
    st.floats(0, 0.99),
)
def test_any_files_batch_and_buffer_serve_each_sample_once_and_resume(sizes, batch, buffer, cut):
    with tempfile.TemporaryDirectory() as folder:
        for index, part in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
            np.save(f"{folder}/{index}.npy", part)
        files = ChunkedFiles(folder, "npy", batch_size=batch, buffer_bytes=buffer)
        served, states = zip(*((each.tolist(), files.state_dict()) for each in files), strict=True)
        assert sorted(n for each in served for n in each) == list(range(sum(sizes)))
        if done := int(cut * len(served)):
            files.load_state_dict(states[done - 1])
            assert tuple(each.tolist() for each in files) == served[done:]


def test_each_chunk_is_read_once_an_epoch_by_all_ranks_together(monkeypatch):
    numbered_files(3, 5000)
    ranks = [
        ChunkedFiles("data", "npy", batch_size=64, buffer_bytes=20_000, rank=rank, world_size=3)
        for rank in range(3)
    ]
    rows, read = [], NpyReader.read
    monkeypatch.setattr(NpyReader, "read", lambda *a: rows.append(a[3] - a[2]) or read(*a))
    assert sum(len(batch) for files in ranks for batch in files) == sum(rows) == 15_000


def test_files_are_read_in_the_background_and_no_further_ahead_than_the_buffer():
    numbered_files(40, 1000)
    reader = Counting()
    files = ChunkedFiles("data", reader, batch_size=100, buffer_bytes=10 * 12_000)
    reader.__init__()
    served = Counter()
    for batch in files:
        served.update((batch // 1000).tolist())
        assert len(reader.reads) - list(served.values()).count(1000) <= 10
    assert (len(reader.reads), set(reader.reads.values())) == (40, {1})
    assert threading.current_thread() not in reader.threads


def test_resuming_skips_what_is_used_up():
    numbered_files(40, 1000)
    reader = Counting()
    files = ChunkedFiles("data", reader, batch_size=100, buffer_bytes=10 * 12_000)
    files.load_state_dict(files.state_dict() | {"step": 390})
    reader.__init__()
    assert len(list(files)) == 10
    assert reader.reads.total() <= 10


def test_batches_mix_files_throughout_the_epoch():
    numbered_files(20, 10_000)
    files = ChunkedFiles("data", "npy", batch_size=200, buffer_bytes=400_000)
    batches = list(files)
    assert min(len({*(batch // 10_000)}) for batch in batches) >= 10
    order = np.concatenate(batches)
    assert np.mean(np.abs(np.diff(order)) == 1) < 0.001
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.15


def test_batches_that_are_kept_do_not_change():
    numbered_files(4, 3000)
    files = ChunkedFiles("data", "npy", batch_size=50, buffer_bytes=5000)
    kept = [(batch, batch.copy()) for _ in range(2) for batch in files]
    assert all((batch == copy).all() for batch, copy in kept)


def test_only_new_and_changed_files_are_counted_again():
    numbered_files(5, 10)
    ChunkedFiles("data", Counting(), batch_size=1)
    np.save("data/03.npy", np.arange(3))
    np.save("data/new.npy", np.arange(4))
    assert len(ChunkedFiles("data", reader := Counting(), batch_size=1, buffer_bytes=9999)) == 47
    assert reader.reads == {"00.npy": 1, "03.npy": 1, "new.npy": 1}  # The first tells the shapes.


def test_a_reader_that_gives_another_count_is_caught_and_counted_again():
    np.save("data/a.npy", np.arange(3))
    np.save("data/b.npy", np.arange(9))
    assert len(in_order(lambda path: np.load(path))) == 2
    with pytest.raises(InputError, match=r"b\.npy' gives 3 samples of int64, and gave 9"):
        in_order(lambda path: np.load(path)[:3])
    assert len(in_order(lambda path: np.load(path)[:3])) == 1


def test_a_file_that_had_no_samples_is_asked_again():
    numbered_files(3, 7)
    for last, steps in {14: 2, 21: 3}.items():
        assert len(in_order(lambda path, last=last: (x := np.load(path))[x < last])) == steps


def test_a_huge_buffer_takes_only_what_the_files_need():
    numbered_files(70, 7)
    assert len(in_order("npy", buffer_bytes=10**14)) == 70


def test_a_copy_of_the_files_resumes():
    numbered_files(3, 100)
    files = ChunkedFiles("data", "npy", batch_size=10)
    running = iter(files)
    next(running)
    copy = ChunkedFiles(
        shutil.copytree("data", "copy", copy_function=shutil.copy), "npy", batch_size=10
    )
    copy.load_state_dict(files.state_dict())
    np.testing.assert_array_equal(list(copy), list(running))


def test_a_reader_may_give_tuples_dicts_text_and_nothing():
    def read(path):
        numbers = np.load(path).tolist()
        return {"word": [f"n{n}" for n in numbers], "pair": np.c_[numbers, numbers]}, numbers

    np.save("data/0-empty.npy", np.arange(0))
    numbered_files(30, 20)
    files = ChunkedFiles(
        "data", read, batch_size=33, label=lambda path: Path(path).stem, buffer_bytes=30_000
    )
    count = 0
    for (columns, numbers), labels in files.dataset().as_numpy_iterator():
        assert columns["word"].tolist() == [b"n%d" % n for n in numbers]
        assert labels.tolist() == [b"%02d" % (n // 20) for n in numbers]
        assert (numbers == columns["pair"].T).all()
        count += len(numbers)
    assert count == 600


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda path: 1 / 0, "cannot read .*00.npy': ZeroDivisionError"),
        (lambda path: None, "00.npy', the reader gives values that are neither"),
        (lambda path: 5, r"gives shapes \[\(\)\]"),
        (lambda path: ([1], [1, 2]), "arrays of one length"),
        (lambda path: [[1], [1, 2]], "unequal shapes"),
        (lambda path: iter([(0.5, 1)]), "a tuple for each sample"),
        (lambda path: [["a", 1]], "neither all numbers nor all text"),
        (lambda path: [], "no samples in"),
        (lambda path: np.zeros((2, 1 + np.load(path)[0])), r"float64\[1\] and .* float64\[11\]"),
        (lambda path: np.zeros(10**5), "buffer_bytes=6_000_000 or more"),
        ("csv", "reader must be one of"),
        ("wav", "window must be"),
    ],
)
def test_a_wrong_reader_is_named(read, message):
    numbered_files(2, 10)
    with pytest.raises(InputError, match=message):
        in_order(read, buffer_bytes=10**6)


def test_an_option_of_another_reader_is_named():
    numbered_files(1, 1)
    with pytest.raises(InputError, match="no option 'window' when the reader is 'npy'"):
        in_order("npy", window=3)


@pytest.mark.torch
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 150)])
def test_a_file_that_is_harmed_later_is_named(harm, workers):
    numbered_files(3, 100)
    loader = ChunkedFiles("data", "npy", batch_size=10).loader(workers)
    harm("data/01.npy")
    with pytest.raises(InputError, match=r"01\.npy"):
        list(loader)


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ("\n".join(LINES).encode(), {}),
        ("\r\n \r\n".join(LINES).encode("utf-8-sig"), {}),
        ("\r".join(LINES).encode("utf-8-sig"), {"encoding": "cp1252"}),
        (b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES), {}),
        ("\n".join(LINES).encode("cp1252"), {"encoding": "cp1252"}),
        ("\r\n".join(LINES).encode("utf-16"), {"buffer_bytes": 10**6}),
        (gzip.compress("\n".join(LINES).encode(), mtime=0), {"buffer_bytes": 10**6}),
        (b"\x92\n".join(map(str.encode, LINES)), {"errors": "ignore"}),
    ],
    ids=range(8),
)
def test_text_as_people_save_it_gives_its_lines(saved, options):
    Path("data/a.txt").write_bytes(saved)
    Path("data/empty.txt").touch()
    assert np.concatenate(in_order("text", **{"buffer_bytes": 9000} | options)).tolist() == LINES


def test_text_that_does_not_decode_is_named_with_its_line():
    Path("data/a.txt").write_bytes(b"fine\n" * 70_000 + b"caf\xe9\n")
    with pytest.raises(InputError, match=r"line 70001 of .*a\.txt' is not valid utf-8"):
        in_order("text")


@pytest.mark.parametrize(
    "save", [np.asfortranarray, lambda rows: rows.astype(">f4"), np.ascontiguousarray]
)
def test_npy_rows_in_any_layout(save):
    rows = np.arange(600, dtype="f4").reshape(100, 3, 2)
    np.save("data/a.npy", save(rows))
    served = np.concatenate(in_order("npy", buffer_bytes=9000))
    np.testing.assert_array_equal(served, rows, strict=True)


def test_npy_records_become_dicts():
    records = np.array([([i, i], f"n{i}") for i in range(5)], [("x", "f4", 2), ("name", "U3")])
    np.save("data/a.npy", records)
    [batch] = in_order("npy")
    assert batch["name"].tolist() == records["name"].tolist()
    np.testing.assert_array_equal(batch["x"], records["x"])


@pytest.mark.parametrize("reader", ["npy", "wav"])
@pytest.mark.parametrize("size", [0, 30, 1000])
def test_a_cut_file_is_named(reader, size):
    np.save("whole.npy", np.zeros(2000))
    soundfile.write("whole.wav", np.zeros(2000), 8000)
    Path("data/cut").write_bytes(Path(f"whole.{reader}").read_bytes()[:size])
    with pytest.raises(InputError, match=r"data[/\\]+cut'"):
        in_order(reader, **{"window": 10} if reader == "wav" else {})


@pytest.mark.parametrize(
    ("hop", "pad_end", "starts"),
    [
        (10, False, range(0, 991, 10)),
        (10, True, range(0, 1001, 10)),
        (4, False, range(0, 993, 4)),
        (4, True, range(0, 997, 4)),
        (17, True, range(0, 987, 17)),
    ],
)
def test_wav_windows(hop, pad_end, starts):
    signal = np.arange(2 * 1003, dtype="<i2").reshape(-1, 2)
    with wave.open("data/a.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(signal.tobytes())
    served = in_order("wav", window=10, hop=hop, pad_end=pad_end, buffer_bytes=30_000)
    padded = np.pad(signal / 2**15, [(0, 10), (0, 0)])
    np.testing.assert_array_equal(np.concatenate(served), [padded[s : s + 10] for s in starts])


def test_only_wav_files_load_the_sound_library():
    numbered_files(1, 3)
    reading = "list(w2v_input.ChunkedFiles('data', 'npy', batch_size=2))"
    code = f"import sys, w2v_input; {reading}; print('soundfile' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_wav_files_of_any_sample_format_mix():
    signal = np.linspace(-0.9, 0.9, 20)
    for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"):
        soundfile.write(f"data/{subtype}.wav", signal, 8000, subtype, format="WAVEX")
    streamed = bytearray(Path("data/PCM_16.wav").read_bytes())
    at = streamed.index(b"data") + 4
    streamed[at : at + 4] = b"\xff" * 4
    Path("data/streamed.wav").write_bytes(streamed)
    [windows] = in_order("wav", window=20)
    np.testing.assert_allclose(windows[..., 0], [signal] * 6, atol=0.01)


@pytest.mark.parametrize(("format", "message"), [("RF64", "cut short"), ("AIFF", "not WAV")])
def test_other_sound_files_are_not_taken_for_whole_when_cut(format, message):
    soundfile.write("data/a.wav", np.zeros(5000), 8000, format=format)
    os.truncate("data/a.wav", 5000)
    with pytest.raises(InputError, match=message):
        in_order("wav", window=10)


def test_wav_files_that_do_not_fit_are_named():
    soundfile.write("data/a.wav", np.zeros(50), 8000)
    soundfile.write("data/b.wav", np.zeros(20), 16000)
    with pytest.raises(InputError, match=r"a\.wav' has .* 8000 Hz and .*b\.wav' has .* 16000 Hz"):
        in_order("wav", window=10)
    with pytest.raises(InputError, match=r"b\.wav' has 20 frames, fewer than window=30"):
        in_order("wav", window=30)


@pytest.mark.parametrize("reader", ["npy", np.load])
def test_threads_may_meet_in_the_parser_of_npy_headers(reader):
    numbered_files(300, 5)
    files = ChunkedFiles("data", reader, batch_size=100, buffer_bytes=4000, threads=4)
    thresholds = gc.get_threshold()
    gc.set_threshold(20)
    gc.callbacks.append(let_another_thread_run := lambda *_: time.sleep(0))
    try:
        assert sum(len(batch) for _ in range(3) for batch in files) == 4500
    finally:
        gc.callbacks.remove(let_another_thread_run)
        gc.set_threshold(*thresholds)
