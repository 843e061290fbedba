"""`w2v-input plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._util.errors import check_choice
from .._util.storage.files import check_replaceable, replacing
from .output import report
from .querying import known_spelling, open_vectors

_KINDS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def run(
    path: str, words: Sequence[str], output: str, overwrite: bool = False, **options: Any
) -> None:
    picture = Path(output).expanduser()
    check_choice("the picture's suffix", picture.suffix.lower(), _KINDS)
    check_replaceable(picture, overwrite)
    vectors = open_vectors(path, options)
    figure = vectors.plot([known_spelling(word, vectors) for word in words], **options)
    with replacing(picture) as draft:
        figure.savefig(draft)
    report(f"wrote {output}")
