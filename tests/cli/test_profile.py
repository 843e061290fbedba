import json

import pytest

from w2v_input._cli.main import main

QUICK = ["--vector-size", "4", "--steps", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("own_shards", [False, True])
def test_profile_traces_each_input_under_each_consumer(tmp_path, staged, capsys, own_shards):
    sizes = ["--vocab-size", "30", "--positive-rows", "50", "--negative-rows", "9"]
    data = ["--shards", staged] if own_shards else sizes
    assert main(["profile", "-o", str(tmp_path), *data, *QUICK]) == 0
    saved = json.loads((tmp_path / "profile.json").read_text())
    table = capsys.readouterr().out.splitlines()[1:10]
    assert len({(run["input"], run["consumer"]) for run in saved["runs"]}) == 9
    for run, line in zip(saved["runs"], table, strict=True):
        step, rows = run["step"], 1 if run["consumer"] == "stock" else 6 if own_shards else 64
        assert line.split()[:4] == [
            run["input"],
            run["consumer"],
            str(rows),
            f"{step['mean_ms']:.2f}",
        ]
        pairs = rows * saved["settings"]["columns"]
        assert run["pairs_per_second"] == pytest.approx(pairs / step["mean_ms"] * 1e3)
        assert list(
            tmp_path.glob(f"{run['input']}-{run['consumer']}/plugins/profile/*/*.xplane.pb")
        )
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.iterdir())) == 11


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--shards missing", "'missing' is not a staged folder"),
        ("--shards staged --vocab-size 5", "--vocab-size cannot apply"),
        ("--positive-rows 0", "positive_rows must be"),
    ],
)
def test_bad_options_are_named(tmp_path, capsys, options, cause):
    assert main(["profile", "-o", str(tmp_path), *options.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
