"""`w2v-input export`."""

import shlex
from pathlib import Path
from typing import Any

from .._vectors.writing import format_by_name
from .output import report
from .querying import open_vectors


def run(path: str, output: str, format: str | None = None, **options: Any) -> None:
    format = format or format_by_name(Path(output)) or "projector"
    vectors = open_vectors(path, options)
    vectors.save(output, format=format, **options)
    report(f"wrote {len(vectors):,} vectors to {output}")
    if format == "projector":
        report(f"see them with: tensorboard --logdir {shlex.quote(output)}")
