"""`w2v-input export`."""

import shlex
from typing import Any

from .output import report
from .querying import open_vectors


def run(path: str, output: str, format: str = "projector", **options: Any) -> None:
    vectors = open_vectors(path, options)
    vectors.save(output, format=format, **options)
    report(f"wrote {len(vectors):,} vectors to {output}")
    if format == "projector":
        report(f"see them with: tensorboard --logdir {shlex.quote(output)}")
