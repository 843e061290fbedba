"""The demo's corpus: the prose in the docstrings of Python and its installed packages."""

import re
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_PLAIN_WORD = re.compile(r"(?<!\S)[A-Za-z]+[.,:;]?(?!\S)")
_MIN_WORDS = 5
_MIN_PLAIN_SHARE = 0.7  # Below it are code samples, tables and formulas.


def paragraphs(max_words: int) -> Iterator[str]:
    """Each distinct paragraph once, on one line. Files are read as text, never imported."""
    seen: set[str] = set()
    for file in _source_files():
        try:
            source = file.read_text("utf-8")
        except (OSError, UnicodeError):
            continue
        for paragraph in _PARAGRAPH_BREAK.split("\n\n".join(_DOCSTRING.findall(source))):
            words = paragraph.split()
            line = " ".join(words)
            if len(words) >= _MIN_WORDS and line not in seen and _is_prose(line, len(words)):
                seen.add(line)
                yield line
                max_words -= len(words)
        if max_words <= 0:
            return


def _is_prose(line: str, words: int) -> bool:
    return "\0" not in line and len(_PLAIN_WORD.findall(line)) >= _MIN_PLAIN_SHARE * words


def _source_files() -> Iterator[Path]:
    library = Path(sysconfig.get_path("stdlib"))
    # In a virtual environment, the packages under the base library belong to another one.
    yield from (file for file in sorted(library.rglob("*.py")) if "site-packages" not in file.parts)
    for folder in dict.fromkeys([*site.getsitepackages(), site.getusersitepackages()]):
        yield from sorted(Path(folder).rglob("*.py"))
