"""Large input works, and what is past a limit is refused before the long work."""

import json
import re
import subprocess
import sys
import tracemalloc
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from w2v_input import InputError, Word2Vec, from_shards, stage, write_shards
from w2v_input._cli.main import main
from w2v_input._corpus import word_ids
from w2v_input._io import limits
from w2v_input._staging.sampling import PositiveSampler


@pytest.mark.slow
def test_one_line_of_100_megabytes_trains_in_full_and_is_never_held(tmp_path, staged):
    words = [f"{'w' * 47}{i:02}" for i in range(20)]
    (tmp_path / "line").write_text(f"{' '.join(words)} " * 100_000 + "the end " * 5)
    tracemalloc.start()
    folder = stage(tmp_path / "line", tmp_path / "staged", rows=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6
    assert json.loads((tmp_path / "staged/vocabulary.json").read_text())["counts"] == [
        100_000
    ] * 20 + [5, 5]
    model = Word2Vec.for_shards(folder, 20)
    model.compile()
    before = model.get_weights()[0]
    model.fit(from_shards(folder, rows_per_step=6), verbose=0)
    assert np.all(np.any(model.get_weights()[0] != before, axis=1))


def test_counts_past_32_bits_stay_exact(tmp_path, monkeypatch):
    """Each block's counts are added to 2**32, in place of reading that many tokens."""
    counts = [2**32 + 3, 2**32 + 2]

    def head_start(array, size):
        return np.pad(array, (0, size - len(array)), constant_values=2**32)

    monkeypatch.setattr(word_ids, "with_room", head_start)
    monkeypatch.setattr(PositiveSampler, "sample", lambda _, band: np.zeros((1, band[1] - band[0])))
    folder = stage([list("ababa")], tmp_path / "staged", rows=1, one_column_per_word=True)
    Word2Vec.for_shards(folder).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert json.loads(archive.read("assets/vocabulary.json"))["counts"] == counts


@pytest.mark.slow
def test_memory_stays_flat_over_30_epochs(tmp_path):
    script = """
import sys, keras, numpy as np, psutil, w2v_input
staged = w2v_input.stage([list(map(str, range(8000)))], sys.argv[1] + "/a", min_count=1, rows=32)
model = w2v_input.Word2Vec.for_shards(staged, 100)
model.compile()
me = psutil.Process()
log = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: print(me.memory_info().rss))
saver = w2v_input.Checkpoint(sys.argv[1] + "/b", every=0.2)
dataset = w2v_input.from_shards(staged, rows_per_step=48)
model.fit(dataset, epochs=30, verbose=0, callbacks=[log, saver])
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path])
    sizes = list(map(int, output.split()))
    # Keeping each epoch's elements, or its tables, would add 3 MB or more an epoch.
    assert len(sizes) == 30
    assert np.median(np.diff(sizes[5:])) < 1e6


@pytest.fixture
def no_sampling(monkeypatch):
    monkeypatch.setattr(PositiveSampler, "read", lambda *_: pytest.fail("the long work began"))


def test_tables_larger_than_memory(tmp_path, monkeypatch, no_sampling, capsys):
    with pytest.raises(
        InputError, match=r"2,000,000,000 words by 4,096.*GB of memory.*vector-size"
    ):
        Word2Vec(2_000_000_000, 4096)
    monkeypatch.setattr(limits, "_system_size", lambda: 10**11)
    (tmp_path / "words").write_text(" ".join(map(str, range(100_000))))
    options = ["--min-count", "1", "--rows", "1", "--vector-size", "4000", "--memory", "9G"]
    assert main(["train", str(tmp_path / "words"), "-o", str(tmp_path / "out"), *options]) == 1
    error = capsys.readouterr().err
    assert re.search(r" 1[3-9]\.\d GB of memory, .* 9.0 GB; raise --memory.*--tables-on", error)


def test_steps_larger_than_memory(tmp_path, no_sampling, capsys):
    (tmp_path / "words").write_text(" ".join(map(str, range(100_000))))
    memory = f"{limits.psutil.Process().memory_info().rss / 1e6 + 500}M"
    line = ["train", str(tmp_path / "words"), "-o", str(tmp_path / "out"), "--memory", memory]
    options = ["--min-count", "1", "--rows", "200", "--rows-per-step", "600", "--tables-on-disk"]
    assert main([*line, *options]) == 1
    assert "raise --memory (memory), or lower --rows-per-step" in capsys.readouterr().err


def test_shards_larger_than_the_disk(sentences, tmp_path, monkeypatch, no_sampling):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**5))
    with pytest.raises(InputError, match=r"MB of disk, and 0\.1 MB is free; lower --rows"):
        stage(sentences, tmp_path)
    with pytest.raises(InputError, match=r"need 0\.2 MB of disk"):
        write_shards(tmp_path, *np.zeros((2, 1000, 100), int))


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [
        (limits, "memory_size", lambda: 10**7, r"distinct tokens need .* and there is 10\.0 MB"),
        (word_ids, "MAX_DISTINCT_TOKENS", 50_000, "over 50,000 distinct tokens"),
    ],
)
def test_too_many_distinct_tokens(tmp_path, monkeypatch, module, name, value, cause):
    monkeypatch.setattr(module, name, value)
    corpus = ([str(i)] for i in range(10**6))
    with pytest.raises(InputError, match=f"{cause}.*--tokenizer"):
        stage(corpus, tmp_path)
    assert int(next(corpus)[0]) < 150_000  # The limit, and the batches that are read ahead.
