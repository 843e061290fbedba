"""Whatever happens to a staged folder, reading fails with the file's name."""

import hashlib
import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import InputError, Word2Vec, from_shards, stage, write_shards
from w2v_input._staging import shards as tiles
from w2v_input._staging.manifest import read_manifest

gfile = tf.io.gfile
SHARD, TWIN = "positive-00000-00000.tfrecord", "positive-00001-00000.tfrecord"
FILES = [SHARD, "negative-00000-00000.tfrecord", "vocabulary.json", "manifest.json"]
RECORD = 16 + 2 * 4


def write(path, seed=0, words="abcd"):
    """Shards of two records, each of two rows."""
    positive, negative = np.random.default_rng(seed).integers(4, size=(2, 8, 4))
    with patch.multiple(tiles, TILE_BYTES=8, _MIN_TILE_ROWS=2, _TILES_PER_SHARD=2):
        return write_shards(path, positive, negative, words=list(words))


def load(folder, name):
    with gfile.GFile(gfile.join(folder, name), "rb") as file:
        return file.read()


def store(folder, name, data):
    gfile.remove(gfile.join(folder, name))
    with gfile.GFile(gfile.join(folder, name), "wb") as file:
        file.write(data)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def signed(manifest):
    """As docs/format.md has it."""
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
    return json.dumps(content | {"sha256": hashlib.sha256(canonical).hexdigest()}).encode()


@pytest.fixture(params=["local", "ram"])
def folder(request, tmp_path):
    return write(tmp_path / "a" if request.param == "local" else f"ram://{tmp_path.name}/a")


@pytest.mark.parametrize("name", FILES)
def test_every_flip_and_every_cut(folder, name):
    data = load(folder, name)
    for place in range(len(data)):
        for damaged in (flipped(data, place), data[:place]):
            store(folder, name, damaged)
            with pytest.raises(InputError, match=name):
                from_shards(folder)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file(folder, name):
    gfile.remove(gfile.join(folder, name))
    with pytest.raises(InputError, match=name):
        from_shards(folder)


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_the_same_size_from_another_folder(folder, tmp_path, name):
    store(folder, name, load(write(tmp_path / "other", seed=1, words="dcba"), name))
    with pytest.raises(InputError, match=name):
        from_shards(folder)


def test_two_shards_that_changed_places(folder):
    first, second = load(folder, SHARD), load(folder, TWIN)
    store(folder, SHARD, second)
    store(folder, TWIN, first)
    with pytest.raises(InputError, match=f"{SHARD}.*checksum.*1 more"):
        from_shards(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [lambda data: flipped(data, RECORD + 13), lambda data: data[:RECORD], lambda data: b"", None],
    ids=["flipped", "cut between records", "emptied", "removed"],
)
def test_damage_after_opening_stops_the_epoch(folder, damage):
    dataset, model = from_shards(folder, rows_per_step=4), Word2Vec.for_shards(folder, 20)
    model.compile()
    if damage is None:
        gfile.remove(gfile.join(folder, SHARD))
    else:
        store(folder, SHARD, damage(load(folder, SHARD)))
    with pytest.raises(tf.errors.OpError, match=SHARD):
        list(dataset)
    with pytest.raises(InputError, match=f"^'[^ ]*{SHARD}'"):
        model.fit(dataset, verbose=0)


def test_a_newer_version_is_refused_by_its_number(folder):
    store(folder, "manifest.json", b'{"format": "w2v_input.shards", "version": 7}')
    with pytest.raises(InputError, match="version 7"):
        from_shards(folder)


@pytest.mark.parametrize("prefix", ["../a/", "/tmp/", "ram://b/", "./"])
@pytest.mark.parametrize("name", [SHARD, "vocabulary.json"])
def test_a_manifest_cannot_point_outside(tmp_path, name, prefix):
    folder = write(tmp_path / "a")
    text = load(folder, "manifest.json").decode().replace(name, prefix + name)
    store(folder, "manifest.json", signed(json.loads(text)))
    with pytest.raises(InputError, match=r"manifest\.json' is not valid.*name"):
        from_shards(folder)


def test_a_vocabulary_with_a_word_twice(folder):
    words = load(folder, "vocabulary.json").replace(b'"b"', b'"a"')
    manifest = json.loads(load(folder, "manifest.json"))
    manifest["vocabulary"]["sha256"] = hashlib.sha256(words).hexdigest()
    store(folder, "vocabulary.json", words)
    store(folder, "manifest.json", signed(manifest))
    with pytest.raises(InputError, match=r"vocabulary\.json"):
        from_shards(folder)


def test_a_setting_too_large_for_a_float(folder):
    manifest = json.loads(load(folder, "manifest.json")) | {"settings": {"sample": 10**400}}
    store(folder, "manifest.json", signed(manifest))
    with pytest.raises(InputError, match=r"manifest\.json' is not valid: sample"):
        from_shards(folder)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.fixture(scope="module")
def text_folder(tmp_path_factory):
    with patch.multiple(tiles, TILE_BYTES=4, _MIN_TILE_ROWS=2, _TILES_PER_SHARD=2):
        return stage([list("abcd")], tmp_path_factory.mktemp("fuzzed"), min_count=1, rows=5)


values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.slow
@settings(max_examples=200)
@given(st.data())
def test_a_wrong_manifest_with_a_right_checksum_is_refused_or_harmless(text_folder, data):
    path = Path(text_folder, "manifest.json")
    original = path.read_bytes()
    manifest, stored = json.loads(original), read_manifest(text_folder)
    parent, key = data.draw(st.sampled_from(list(places(manifest))))
    if data.draw(st.booleans()):
        parent[key] = data.draw(values)
    else:
        del parent[key]
    path.write_bytes(signed(manifest))
    try:
        served = list(from_shards(text_folder, rows_per_step=15))
    except InputError as error:
        assert "manifest.json" in str(error)
        assert "\n" not in str(error)
    else:
        assert served[0][0][1].shape == (15, 4)
        assert read_manifest(text_folder).shards == stored.shards
    finally:
        path.write_bytes(original)
