"""`train` under TF_CONFIG, in real processes."""

import json
import os
import re
import time

import pytest

from w2v_input import Recommender
from w2v_input._cli.main import main

OPTIONS = ["--vector-size", "20", "--rows", "200", "--resume"]
CHATTER = re.compile(r"^(WARNING: All log|I0000 ).*\n", re.M)


def finish(workers):
    ended = [(*worker.communicate(timeout=300), worker.returncode) for worker in workers]
    return [(out, CHATTER.sub("", errors), status) for out, errors, status in ended]


@pytest.mark.slow
def test_a_job_that_lost_a_worker_resumes_to_the_same_vectors(corpus_file, tmp_path, start_cluster):
    """All columns lie in one shard, so there are fewer shards than workers."""
    assert main(["train", str(corpus_file), "-o", str(tmp_path / "plain"), *OPTIONS]) == 0
    line = ["-m", "w2v_input", "train", corpus_file, "-o", "out", *OPTIONS]

    chief, worker = start_cluster(*[[*line, "--checkpoint-every", "0"]] * 2)
    deadline = time.monotonic() + 300
    while not (tmp_path / "out/.unfinished/checkpoint.npz").exists():
        assert chief.poll() is None, chief.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert len(list(tmp_path.glob("out/.unfinished/staged/positive-*"))) == 1
    worker.terminate()
    [(_, errors, status)] = finish([chief])
    assert (status, errors.count("\n")) == (1, 1), errors
    assert "contact with another worker is lost" in errors

    (tmp_path / "out/.worker-2").mkdir()  # From a larger cluster.
    for out, errors, status in finish(start_cluster(line, line)):
        assert (status, errors) == (0, "")
        assert "resuming after step" in out
    assert sorted(os.listdir(tmp_path / "out")) == ["model.keras", "vectors.bin"]
    assert len({path.read_bytes() for path in tmp_path.glob("*/vectors.bin")}) == 1


@pytest.mark.slow
def test_workers_continue_a_log_as_one_process_does(log, trained, tmp_path, start_cluster):
    """It has new items and is long enough for a trial run."""
    log.assign(item=log.item + 20).to_csv(path := tmp_path / "log.csv")
    line = ["train", path, "--start-from", trained[1], "--format=events", "--rows=136"]
    line += "--user=user", "--item=item", "--time=time"
    assert main([*map(str, line), "-o", str(tmp_path / "plain")]) == 0
    for out, errors, status in finish(
        start_cluster(*[["-m", "w2v_input", *line, "-o", "out"]] * 2)
    ):
        assert (status, errors) == (0, "")
        assert "fitting the items' score" in out
    plain, ours = (Recommender.load(tmp_path / each).recommend(path) for each in ("plain", "out"))
    assert ours.equals(plain)


@pytest.mark.slow
def test_one_workers_refusal_stops_all(staged, start_cluster):
    line = ["-m", "w2v_input", "train", "-o", "out"]
    for _, errors, status in finish(start_cluster([*line, staged], [*line, "nowhere"])):
        assert status == 1
        assert errors.endswith("no such file or folder: 'nowhere'\n")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{", "must be JSON"),
        ([], "must be JSON"),
        ({"cluster": {"worker": ["127.0.0.1:1"], "ps": ["127.0.0.1:2"]}}, "no use for 'ps'"),
        (
            {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 1}},
            "worker 1, is",
        ),
    ],
)
def test_a_wrong_tf_config_is_named(staged, tmp_path, monkeypatch, capsys, config, cause):
    monkeypatch.setenv("TF_CONFIG", config if config == "{" else json.dumps(config))
    assert main(["train", staged, "-o", str(tmp_path)]) == 1
    assert cause in capsys.readouterr().err
