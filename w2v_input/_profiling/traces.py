"""Reads step times out of a trace, with the code behind TensorBoard's own pages."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from xprof.convert.raw_to_tool_data import xspace_to_tool_data

from .._util.errors import InputError


@dataclass(frozen=True)
class StepTimes:
    mean_ms: float
    min_ms: float
    max_ms: float
    input_share: float  # The fraction of the step time that is spent waiting for input.


def read_step_times(trace_dir: str) -> StepTimes:
    traces = [str(path) for path in Path(trace_dir).rglob("*.xplane.pb")]
    page, _ = xspace_to_tool_data(traces, "input_pipeline_analyzer", {"use_saved_result": False})
    for section in json.loads(page or "[]"):
        columns = [column["id"] for column in section.get("cols", [])]
        if "stepTimeMs" in columns and section.get("rows"):
            # The page's own summary is rounded to 0.1 ms, so it is recomputed from the steps.
            step, waiting = (
                [row["c"][columns.index(name)]["v"] for row in section["rows"]]
                for name in ("stepTimeMs", "infeedTimeMs")
            )
            return StepTimes(fmean(step), min(step), max(step), sum(waiting) / sum(step))
    raise InputError(f"the trace in {trace_dir!r} holds no step times")
