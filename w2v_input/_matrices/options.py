"""The options of `stage` that decide the pairs."""

from dataclasses import dataclass

from .._util.errors import MAX_IDS, check_integer, check_number
from .._util.seeds import DEFAULT_SEED


@dataclass
class Sampling:
    window: int | None = 5  # None is the whole sentence, in no order.
    min_count: int = 5
    sample: float | None = None
    ns_exponent: float = 0.75
    max_final_vocab: int | None = None
    rows: int | None = None
    one_column_per_word: bool = False
    seed: int = DEFAULT_SEED

    def __post_init__(self) -> None:
        if self.window is not None:
            self.window = check_integer("window", self.window, maximum=MAX_IDS)
        self.min_count = check_integer("min_count", self.min_count, minimum=0)
        self.ns_exponent = check_number("ns_exponent", self.ns_exponent, -1, 2)
        self.one_column_per_word = bool(self.one_column_per_word)
        self.seed = check_integer("seed", self.seed, minimum=0)
        if self.sample is not None:
            self.sample = check_number("sample", self.sample, 0, 1)
        if self.max_final_vocab is not None:
            self.max_final_vocab = check_integer("max_final_vocab", self.max_final_vocab, minimum=2)
        if self.rows is not None:
            self.rows = check_integer("rows", self.rows, maximum=MAX_IDS // 2)
