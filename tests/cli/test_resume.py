import gzip
import os
from pathlib import Path

import pytest

from w2v_input._cli import train

TRAIN = "train corpus.txt -o out --rows 16 --vector-size 20 --checkpoint-every 0"


@pytest.fixture(params=["interrupted", "finished"])
def earlier(request, run, monkeypatch):
    def interrupt(self, epoch, logs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        if request.param == "interrupted":
            patch.setattr(train._Report, "on_epoch_end", interrupt)
        assert run(f"{TRAIN} --resume")[0] == (130 if request.param == "interrupted" else 0)
    return request.param


def test_other_data_or_settings_are_refused_with_both_values(run, earlier, contents):
    Path("other.txt").write_text(Path("corpus.txt").read_text().replace("metal", "petal", 1))
    before = contents("out")
    for line, values in [
        (
            f"{TRAIN} --window 3 --epochs 4",
            "--window was 5 and is now 3; --epochs was 3 and is now 4",
        ),
        (f"{TRAIN} --max-final-vocab 9", "was not set and is now 9"),
        (TRAIN.replace("corpus", "other"), "characters, sha256"),
        ("train staged -o out --vector-size 20", "and is now 32 x"),
    ]:
        status, _, err = run(f"{line} --resume")
        assert (status, contents("out")) == (1, before)
        assert values in err


def test_the_same_text_and_options_may_be_spelled_otherwise(run, earlier, contents):
    Path("same.gz").write_bytes(gzip.compress(Path("corpus.txt").read_text().encode("utf-16")))
    before, stamp = contents("out"), os.stat("out").st_mtime_ns
    status, out, _ = run(f"{TRAIN.replace('corpus.txt', 'same.gz')} --window 5 --resume")
    assert status == 0
    if earlier == "finished":
        assert (contents("out"), os.stat("out").st_mtime_ns) == (before, stamp)
    else:
        assert out.startswith("resuming after step 7 of 24\n")


def test_another_run_can_take_its_place(run, earlier):
    options = "--resume --overwrite" if earlier == "finished" else ""
    status, out, _ = run(f"{TRAIN} --epochs 1 --keep-shards {options}")
    assert status == 0
    assert ("starting afresh" in out) == (earlier == "interrupted")
    assert sorted(os.listdir("out")) == ["model.keras", "staged", "vectors.bin"]
