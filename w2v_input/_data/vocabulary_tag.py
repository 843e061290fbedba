"""Tags a dataset with what its ids stand for, so that a model can refuse the wrong one."""

import hashlib
import json
from typing import NamedTuple

import tensorflow as tf

from .._io.errors import InputError

_PREFIX = "w2v_input "


class Ids(NamedTuple):
    """What a dataset's ids stand for, since the wrong model might train on them silently."""

    vocab_size: int
    context_size: int
    words: str | None = None  # A digest, from `digest`.


def digest(words: list[str]) -> str | None:
    """Returns a checksum of the words, or None if they are just their ids."""
    if all(word == str(index) for index, word in enumerate(words)):
        return None
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]


def tagged(dataset: tf.data.Dataset, ids: Ids) -> tf.data.Dataset:
    # An option, unlike an attribute, survives `take`, `map` and the rest.
    options = tf.data.Options()
    options.dataset_name = _PREFIX + json.dumps([int(ids[0]), int(ids[1]), ids.words])
    return dataset.with_options(options)


def check_same_ids(name: str, data: object, model: Ids, words: list[str] | None) -> None:
    """Refuses a dataset made for other ids. After `start_from`, a model may have more `words`."""
    tag = data.options().dataset_name if isinstance(data, tf.data.Dataset) else None
    if not tag or not tag.startswith(_PREFIX):
        return
    served = Ids(*json.loads(tag.removeprefix(_PREFIX)))
    size = served.vocab_size
    if words and served.context_size == size < len(words) and served.words == digest(words[:size]):
        return
    if served.words and model.words and served.words != model.words:
        raise InputError(
            f"{name} comes from shards with another vocabulary than the model's, so its ids mean "
            "other words; use the folder that the model was made for"
        )
    if served.vocab_size != model.vocab_size:
        raise InputError(
            f"{name} has columns for {served.vocab_size} ids, but the model has "
            f"vocab_size={model.vocab_size}; are the matrices S x V, or transposed?"
        )
    if served.context_size != model.context_size:
        raise InputError(
            f"{name} has {served.context_size} context ids and the model has "
            f"{model.context_size}; give both the same context_size"
        )
