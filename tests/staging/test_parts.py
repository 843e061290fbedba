import json
import shutil
from pathlib import Path

import pytest

from w2v_input import InputError, from_shards, seal, stage
from w2v_input._cli.main import main
from w2v_input._staging import shards as tiles


@pytest.fixture(autouse=True)
def many_bands(monkeypatch, tmp_path):
    monkeypatch.setattr(tiles, "TILE_BYTES", 2000)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parts(sentences):
    return [stage(sentences, f"part{i}", rows=8, part=(i, 3)) for i in range(3)]


@pytest.mark.parametrize("count", [1, 3, 13])
def test_sealed_parts_have_the_bytes_of_one_process(sentences, contents, count):
    parts = [stage(sentences, f"part{i}", rows=8, part=(i, count)) for i in range(count)]
    whole = contents(stage(sentences, "whole", rows=8))
    assert contents(seal(parts[::-1], "sealed")) == whole
    shards = [name for part in parts for name in contents(part) if name.endswith(".tfrecord")]
    assert len(shards) == len(whole) - 2
    assert (len(contents(parts[-1])) == 2) == (count == 13)  # More parts than bands.


def test_the_commands(corpus_file, contents, capsys):
    for line in ("-o whole", "-o a --part 0/2", "-o b --part 1/2 --threads 1"):
        assert main(["stage", str(corpus_file), "--rows", "8", *line.split()]) == 0
    assert main(["train", "a", "-o", "out"]) == 1
    assert "join all parts with seal" in capsys.readouterr().err
    assert main(["seal", "a", "b", "-o", "sealed"]) == 0
    assert contents("sealed") == contents("whole")


def test_parts_from_two_samplers_are_refused(sentences, parts, monkeypatch):
    monkeypatch.setattr("w2v_input._staging.stage.SAMPLER_VERSION", 3)
    later = stage(sentences, "later", rows=8, part=(2, 3))
    with pytest.raises(InputError, match="sampler was 2 and is now 3"):
        seal([*parts[:2], later], "sealed")


def test_parts_need_not_be_local(sentences, parts, contents):
    remote = stage(sentences, "ram://parts/1", rows=8, part=(1, 3))
    assert contents(seal([parts[0], remote, parts[2]], "a")) == contents(seal(parts, "b"))


def test_a_part_may_give_way_to_the_whole(parts, contents):
    whole = contents(seal(parts, "whole"))
    assert contents(seal(parts, parts[0], overwrite=True)) == whole


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no parts"),
        (["part0", "part2"], "part 1/3 is missing"),
        (["part0", "part1", "part1"], "both part 1"),
        (["part0", "nowhere"], "'nowhere' is not a finished part"),
    ],
)
def test_each_part_must_come_once(parts, names, cause):
    with pytest.raises(InputError, match=cause):
        seal(names, "sealed")
    assert not Path("sealed").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"part": (2, 4)}, "count of parts was 3 and is now 4"),
        ({}, "the corpus was sha256"),
    ],
)
def test_parts_of_another_staging_are_refused(sentences, parts, change, cause):
    corpus = sentences if change else [*sentences[:-1], sentences[-1][::-1]]
    other = stage(corpus, "other", **{"rows": 8, "part": (2, 3)} | change)
    with pytest.raises(InputError, match=cause):
        seal([*parts[:2], other], "sealed")


@pytest.mark.parametrize("name", ["positive-00000-00001.tfrecord", "w2v_input-part.json"])
def test_a_damaged_part_is_named(parts, name):
    path = Path(parts[1], name)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=rf"part1[/\\]+{name}"):
        seal(parts, "sealed")
    assert not Path("sealed").exists()


@pytest.mark.parametrize("part", [(3, 3), (-1, 3), (0, 0), "0/3", (0.5, 2), 1])
def test_a_wrong_part_is_refused(sentences, part):
    with pytest.raises(InputError, match="part"):
        stage(sentences, "part", part=part)


def test_parts_of_version_1_still_seal():
    stored = shutil.copytree(Path(__file__).parents[1] / "formats/version-1/parts", "parts")
    sealed = seal(Path(stored).iterdir(), "sealed")
    assert json.loads(Path(sealed, "vocabulary.json").read_text())["words"] == list("abcd")
    assert len(list(from_shards(sealed))) == 6


@pytest.mark.posix("file modes")
def test_replacing_a_result_does_not_change_who_may_read_the_parts(parts):
    seal(parts, "sealed")
    shutil.copytree("sealed", "public")  # With files of its own.
    private = [file for part in parts for file in Path(part).iterdir()]
    for file in Path("public").iterdir():
        file.chmod(0o644)
    for file in private:
        file.chmod(0o600)
    seal(parts, "public", overwrite=True)
    assert {file.stat().st_mode & 0o777 for file in private} == {0o600}
    assert {file.stat().st_mode & 0o777 for file in Path("public").iterdir()} == {0o644}


def test_shards_are_linked_also_when_they_replace_a_result(parts):
    for _ in range(2):
        seal(parts, "sealed", overwrite=True)
        shard = next(Path(parts[0]).glob("*.tfrecord"))
        assert shard.samefile(Path("sealed", shard.name))
