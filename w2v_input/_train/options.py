"""The arguments of `train`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Union

from .._io import defaults
from .._io.defaults import GRAPH  # noqa: F401  # For the help.
from .._io.errors import (
    InputError,
    check_bool,
    check_choice,
    check_factor,
    check_integer,
    check_number,
)
from .._io.files import PathLike
from .._io.options import Options, within
from .._staging.options import StagingOptions

if TYPE_CHECKING:
    from keras.callbacks import Callback

    from .._model.word2vec import Word2Vec
    from .._vectors.vectors import Vectors


def _check_callbacks(name: str, value: Any) -> list[Any]:
    value = getattr(value, "callbacks", value)  # A `CallbackList`.
    callbacks = list(value) if isinstance(value, list | tuple) else [value]
    if not all(hasattr(each, "set_model") and not isinstance(each, type) for each in callbacks):
        raise InputError(f"{name} must be a list of Keras callbacks, got {value!r:.60}")
    return callbacks


@dataclass(kw_only=True)
class ModelOptions(Options):
    """Training the model"""

    vector_size: Annotated[int | None, within(1, defaults.MAX_VECTOR_SIZE)] = None
    """The dimensions of a vector. By default {defaults.DEFAULT_VECTOR_SIZE}."""
    epochs: Annotated[int, check_integer] = 1
    """Passes over the sampled pairs. They are not passes over the text, as gensim's are."""
    learning_rate: Annotated[float | None, check_factor] = None
    """The rate at the first step. By default {defaults.TEXT_LEARNING_RATE} for a corpus, and less
    in a longer run."""
    rows_per_step: Annotated[int, check_integer] = defaults.TEXT_ROWS_PER_STEP
    """The rows of the two matrices in a step. More make fewer, larger steps, for a slow network."""
    step: Annotated[str, partial(check_choice, choices=defaults.STEPS)] = "auto"
    """What trains: numba is the CPU kernel, and tensorflow runs on a GPU if there is one. auto
    takes a GPU for a long run on up to 8 cores, or if a strategy or a cluster has several."""
    average_tables: Annotated[bool | None, check_bool] = None
    """Make the vectors the mean of the word and the context table. By default for baskets and
    events."""
    smoothing: Annotated[float | None, within(0, 1, check_number)] = None
    """After training, replace this share of each word vector by the mean of its contexts' word
    vectors. By default {GRAPH.smoothing} for a graph, and otherwise 0."""
    subwords: Annotated[bool | None, check_bool] = None
    """Fit character n-grams to the finished vectors, so that unknown words have vectors too."""
    start_from: Union[PathLike, "Word2Vec", "Vectors", None] = None
    """Continue training this model: its file or its folder. Or add words to a word2vec, GloVe or
    fastText file, whose own words stay frozen. It sets the defaults of `tokenizer`,
    `vector_size`, `average_tables` and `subwords`. In Python it may be a model or a `Vectors`."""


@dataclass
class TrainArguments(StagingOptions, ModelOptions):
    """Running and saving"""

    output: PathLike | None = None
    """A new or empty folder for vectors.bin and model.keras. By default nothing is saved."""
    _: KW_ONLY
    resume: Annotated[bool | None, check_bool] = None
    """An interrupted run of the same corpus and options resumes by default. With `overwrite`, this
    also keeps such a run if it is finished, and turning it off starts any run afresh."""
    checkpoint_every: Annotated[float | None, within(0, inf, check_number)] = None
    """Seconds between checkpoints. By default they are far enough apart to take 2% of the time."""
    keep_shards: bool = False
    """Keep the shards, as the folder "staged" in the output folder."""
    tables_on_disk: bool = False
    """Keep the tables in memory-mapped files. The kernel trains them, with the same result as in
    memory."""
    listen_everywhere: bool = False
    """In a cluster, open this worker's port on every network interface, and not only on that of its
    address. Whoever reaches the port can run code there."""
    callbacks: Annotated[Sequence["Callback"], _check_callbacks] = ()
    """Keras callbacks for `fit`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tables_on_disk and self.step == "tensorflow":
            raise InputError("--tables-on-disk needs --step numba: TensorFlow would load them")
        for name in ("resume", "checkpoint_every", "keep_shards"):
            if self.output is None and name in self.given and getattr(self, name) is not False:
                raise InputError(f"{name} needs an output folder, as in train(corpus, 'out')")
