"""The arguments of `stage`, and the rules that join the reading and the sampling options."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from .._corpus.options import USUAL_THRESHOLD, Corpus, PhraseOptions, ReadingOptions, in_order
from .._corpus.vocabulary import Phrase, WantedPhrases
from .._io.defaults import RECIPES, Recipe, kind_in
from .._io.errors import InputError, check_integer
from .._io.files import PathLike
from .._io.options import flags
from .manifest import checksum
from .plan import SamplingOptions

_FOR_TEXT = ("tokenizer", "field", "phrases", "add_phrases")
_FOR_WALKS = ("directed", "bipartite", "walks", "walk_length", "p", "q")
_FOR_EVENTS = ("user", "item", "time", "weight", "dayfirst", "time_format", "gap")
_FOR_TABLES = ("field", "columns", "separator", "header")
_OF_OTHER_FORMATS = (*_FOR_WALKS, *_FOR_EVENTS)
_UNUSED = {
    "baskets": ("window", *_FOR_TEXT, *_OF_OTHER_FORMATS),
    "histories": (*_FOR_TEXT, *_OF_OTHER_FORMATS),
    "events": ("columns", *_FOR_TEXT, *_FOR_WALKS),
    **dict.fromkeys(("edges", "adjacency"), (*_FOR_TEXT, *_FOR_EVENTS)),
    **dict.fromkeys(("text", "candidates"), (*_FOR_TABLES, *_OF_OTHER_FORMATS)),
    "jsonl": ("separator", "header", *_OF_OTHER_FORMATS),
}

Part = tuple[int, int]  # Its index, and the count of parts.


def check_part(name: str, part: object) -> Part:
    if not isinstance(part, tuple | list) or len(part) != 2:
        raise InputError(f"{name} must be (index, count), such as (0, 4), got {part!r:.60}")
    total = check_integer("the count of parts", part[1])
    return check_integer("a part's index", part[0], 0, total - 1), total


@dataclass
class StagingOptions(ReadingOptions, PhraseOptions, SamplingOptions):
    """The corpus"""

    corpus: Corpus
    """A file, folder or glob, or a list of those, with a sentence a line. Or a pandas Series of
    texts, a DataFrame with `field`, any iterable of texts with `format="documents"`, or an iterable
    of lists of tokens or of integers. Events, baskets and graphs need their `format`."""

    def __post_init__(self) -> None:
        """Refuses options that the format would ignore, and fills in those that it decides."""
        super().__post_init__()
        format = self.format
        for name in _UNUSED.get(format, _OF_OTHER_FORMATS):
            value, default = getattr(self, name), getattr(type(self), name)
            if value is not None and (default is None or value != default):
                advice = ""
                if name in _FOR_WALKS:
                    advice = "; give the format 'edges'"
                elif name in _FOR_EVENTS:
                    advice = "; give the format 'events'"
                elif name == "field" and format != "events" and not self.is_text:
                    advice = "; use columns"
                raise InputError(f"{name}={value!r:.60} has no use with format={format!r}{advice}")
        if self.field is not None and self.columns:
            raise InputError("field and columns both name the columns to read; give one of them")
        for name in ("window", "gap", "dayfirst", "time_format"):
            if format == "events" and self.time is None and getattr(self, name) is not None:
                raise InputError(f"{flags([name])} ({name}) needs --time (time)")

        self.corpus = in_order(self.corpus)
        self.window = self.window or self.recipe.window
        if self.min_count is None:
            self.min_count = self.recipe.min_count
        if self.phrase_threshold != USUAL_THRESHOLD and not self.phrases:
            raise InputError("--phrase-threshold (phrase_threshold) needs --phrases (phrases=True)")
        if self.add_phrases is not None:
            from .._corpus.phrases import read_phrases  # Only now: --help needs no Numba.

            self.add_phrases = read_phrases(self.add_phrases, self)

    @property
    def recipe(self) -> Recipe:
        return RECIPES[kind_in(self.reading_settings())]

    def wanted_phrases(self, inherited: Sequence[Phrase] = ()) -> WantedPhrases:
        from .._corpus.phrases import tokenized_phrases

        added: Any = tokenized_phrases(self.add_phrases, self.tokenizer) if self.add_phrases else ()
        threshold = self.phrase_threshold if self.phrases else None
        return WantedPhrases(threshold, added, inherited if inherited and self.is_text else ())

    def staging_settings(self) -> dict[str, Any]:
        """Returns the options that decide the shards."""
        settings = self.values_of(SamplingOptions) | {"seed": self.seed} | self.reading_settings()
        threshold, added, _ = self.wanted_phrases()
        if self.phrases:
            settings |= {"phrases": True, "phrase_threshold": threshold}
        if added:
            settings["add_phrases"] = f"{len(added):,} phrases, sha256 {checksum(added)[:16]}"
        return settings


@dataclass
class StageArguments(StagingOptions):
    """Validation sets, and staging in parts"""

    path: PathLike
    """The folder to write. It must be new or empty."""
    _: KW_ONLY
    vocabulary: PathLike | None = None
    """Stage a validation set for this staged folder, with its words, ids, phrases, tokenizer, noise
    and sampling options. Other words are left out."""
    part: Annotated[Part | None, check_part] = None
    """Stage only one share of the shards, for `seal` to join: its index from 0, and the count."""
    progress: bool = False
    """Whether to show progress bars."""
