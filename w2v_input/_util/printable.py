"""Makes a word safe to show."""

import re

# Control characters, line ends, marks that reverse the text after them, and what XML cannot hold.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(word: str) -> str:
    r"""Returns the word as one field on one line, with escapes such as \t, \n and \x1b."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), word)
