"""Runs `w2v-input profile`, which traces each input under each consumer."""

import json
from typing import Annotated

from ..common.processes import run_cli, scratch_folder
from ..common.report import Report, Table

MAX_INPUT_BOUND, CHART = 0.05, "profile.png"


def run(
    vocab_size: Annotated[int, "the columns of the random matrices"] = 4096,
    rows: Annotated[int, "positive rows; the negative matrix has a quarter"] = 16_384,
    steps: Annotated[int, "traced in each run"] = 50,
) -> Report:
    sizes = "--vocab-size", vocab_size, "--positive-rows", rows, "--negative-rows", rows // 4
    with scratch_folder() as folder:
        run_cli("profile", "-o", folder, "--steps", steps, *sizes)
        runs = json.loads((folder / "profile.json").read_bytes())["runs"]
        chart = (folder / CHART).read_bytes()
    times = "Mean ms", "Min ms", "Max ms"
    table = Table("Input", "Consumer", "Rows a step", *times, "Input-bound", "Pairs a second")
    targets = {}
    for each in runs:
        source, consumer, step = each["input"], each["consumer"], each["step"]
        table.add(
            source,
            consumer,
            str(each["rows_per_step"]),
            *(f"{step[key]:.2f}" for key in ("mean_ms", "min_ms", "max_ms")),
            f"{step['input_share']:.1%}",
            f"{each['pairs_per_second']:,.0f}",
        )
        if consumer == "word2vec" and source != "generators":
            target = f"`Word2Vec` from {source} is under {MAX_INPUT_BOUND:.0%} input-bound"
            targets[target] = step["input_share"] < MAX_INPUT_BOUND
    return Report({"steps": table}, targets, {CHART: chart})
