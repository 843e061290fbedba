"""Makes the files that model2vec and sentence-transformers load as a static embedding.

Both take the plain mean of a text's rows, and normalize it. So each row has its word's weight in
it, and the tokenizer repeats our own: its rules, its spelling and its phrases.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._corpus.files import normalize
from .._corpus.phrases import PHRASE_SEPARATOR
from .._corpus.tokenizers import LINE_END, cutting_rules, split_lines
from .._io.errors import InputError, importing_extra
from .contents import Contents, checked_finite, rows_for_text, rows_of_words
from .documents import built_in_tokenizer, word_weights

_FINAL_SIGMA = r"(?<=\p{Cased}|\p{Cased}\p{M})Σ(?!\p{M}*\p{Cased})"
_MODULES = {"StaticEmbedding": ".", "Normalize": "1_Normalize"}


def model2vec_files(contents: Contents) -> dict[str, list[bytes]]:
    """Returns each file's name and its content, in one piece."""
    with importing_extra("model2vec", "saving for model2vec"):
        import safetensors.numpy
        import tokenizers  # noqa: F401
    kind = built_in_tokenizer(contents.tokenizer, "model2vec's format")
    if contents.subwords:
        raise InputError(
            "model2vec has no subwords, so it would give other vectors than embed; train without "
            "them, or use to_encoder"
        )
    known = rows_for_text(rows_of_words(contents.words), kind)
    words = [word for word in known if _is_token(word, kind)]
    phrases = [each for each in contents.phrases if all(_is_token(word, kind) for word in each)]
    rows = [-1, *(known.get(word, -1) for word in [*words, *map(PHRASE_SEPARATOR.join, phrases)])]
    weighted = checked_finite(contents.words, np.asarray(contents.vectors))
    weighted = weighted * word_weights(contents.likely_counts())[:, np.newaxis]
    weighted = np.pad(weighted, [(0, 1), (0, 0)])  # Row -1 is zeros.

    config = {"model_type": "model2vec", "normalize": True, "max_length": None}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
        for i, (name, path) in enumerate(_MODULES.items())
    ]
    tokenizer = _tokenizer(kind, words, list(map(" ".join, phrases)))
    return {
        "config.json": [json.dumps(config | {"hidden_dim": weighted.shape[1]}).encode()],
        "modules.json": [json.dumps(modules).encode()],
        "tokenizer.json": [tokenizer.to_str().encode()],
        "model.safetensors": [safetensors.numpy.save({"embeddings": weighted[rows]})],
    }


def _is_token(word: str, kind: str) -> bool:
    """Whether the tokenizer can give this word."""
    if kind == "words" and word.isalnum():  # The usual case, and far quicker.
        return word == normalize(word)
    return split_lines(word, kind) == [[word]]


def _tokenizer(kind: str, words: Sequence[str], phrases: Sequence[str]) -> Any:
    """Its ids are 0 for what is unknown, then the words, and then the phrases."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    def replacing(*rules: tuple[str, str]) -> list[Any]:
        return [normalizers.Replace(Regex(pattern), new) for pattern, new in rules]

    steps = replacing(*cutting_rules(kind))
    if kind == "words":
        steps += [*replacing((_FINAL_SIGMA, "ς")), normalizers.Lowercase(), normalizers.NFC()]
        steps += [*replacing(("(?<=i)\u0307+", "")), normalizers.NFC()]
    # Each word gets a space of its own on both sides, so that a phrase matches only whole words.
    steps += [*replacing((" +", "  "), (r"\z", " ")), normalizers.Prepend(" ")]

    ids = {word: number for number, word in enumerate([LINE_END, *words])}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=LINE_END))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_tokens(phrases)
    return tokenizer
