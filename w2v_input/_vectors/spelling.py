"""What word2vec's formats make of a word, since they have no escapes."""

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
    """For the words that need one. They stay distinct, and do not depend on the words' order."""
    changed = dict.fromkeys(sorted(filter(SEPARATORS.search, words)), "")
    taken = {*words} if changed else set()
    for word in changed:
        spelled = underscored(word)
        while spelled in taken:
            spelled += "_"
        changed[word] = spelled
        taken.add(spelled)
    return changed
