import shutil

import pytest

from w2v_input import InputError, from_shards

SHARD = "positive-00000-00000.tfrecord"


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("manifest.json", None, "not a staged folder"),
        ("manifest.json", lambda data: data[:50], r"manifest\.json' is damaged"),
        ("manifest.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "version 2"),
        ("manifest.json", lambda data: data.replace(b'"positive-', b'"../positive-'), "damaged"),
        ("vocabulary.json", lambda data: data.replace(b"metal", b"petal"), "vocabulary.*checksum"),
        (SHARD, None, f"{SHARD}' is missing"),
        (SHARD, lambda data: b"", f"{SHARD}' has 0 bytes"),
    ],
)
def test_damage_is_named_on_opening(staged, tmp_path, name, damage, cause):
    file = shutil.copytree(staged, tmp_path / "copy") / name
    if damage is None:
        file.unlink()
    else:
        file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=cause):
        from_shards(file.parent)
