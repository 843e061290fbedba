"""Makes a word safe to show, and to put into a table."""

import re

# Control characters, line ends, marks that reverse the text after them, and what XML cannot hold.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"['\s]*[-+=@].")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'"|[,;]\s*[-+=@]')  # A spreadsheet may also split at those two.


def printable(word: str) -> str:
    r"""Returns the word as one field on one line, with escapes such as \t, \n and \x1b."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), word)


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it, even if only without its leading apostrophes."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def as_text_cell(word: str) -> str:
    """Returns a tab-separated table's cell that a CSV reader and a spreadsheet both take for text.

    A formula gets one more apostrophe in front, so the word can always be told from the cell.
    """
    text = printable(word)
    text = f"'{text}" if is_formula(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
