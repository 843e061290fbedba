"""Makes words safe for word2vec's file formats, which cannot escape white space."""

import re
from collections.abc import Sequence

from .._util.errors import InputError

SEPARATORS = re.compile(r"[ \t\n\r\v\f]")  # Each ends a word for one reader or another.
_UNWRITABLE = re.compile(r"^\Z|[\ud800-\udfff]")


def check_writable(words: Sequence[str]) -> None:
    for word in filter(_UNWRITABLE.search, words):
        raise InputError(f"a file cannot hold the word {word!r:.60}, which is empty or not Unicode")


def underscored(word: str) -> str:
    return SEPARATORS.sub("_", word)


def respellings(words: Sequence[str]) -> dict[str, str]:
    """Gives each word with white space a unique spelling with _, whatever the words' order."""
    changed = dict.fromkeys(sorted(filter(SEPARATORS.search, words)), "")
    taken = {*words} if changed else set()
    for word in changed:
        spelled = underscored(word)
        while spelled in taken:
            spelled += "_"
        changed[word] = spelled
        taken.add(spelled)
    return changed
