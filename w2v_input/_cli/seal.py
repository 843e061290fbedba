"""`w2v-input seal`."""

from collections.abc import Sequence

from .._staging.parts import seal
from .stage import report_staged


def run(parts: Sequence[str], output: str, overwrite: bool = False) -> None:
    report_staged(seal(parts, output, overwrite=overwrite))
