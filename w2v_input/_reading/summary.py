"""The line in which `stage` and `train` say what they read."""

import copy
from collections import Counter


class Summary:
    def __init__(self, source: str) -> None:
        # The last two count by what is counted, such as "edges".
        self.source, self.layouts = source, Counter[str]()
        self.found, self.left_out = Counter[str](), Counter[str]()

    def copy(self) -> "Summary":
        return copy.deepcopy(self)

    def omissions(self) -> str:
        return f"left out {_listed(self.left_out) or 'nothing'}"

    def line(self, first_words: list[str]) -> str:
        layouts = f" ({'; '.join(self.layouts):.300})" * bool(self.layouts)
        first = ", ".join(f"{word!r:.30}" for word in first_words)
        found = _listed(self.found)
        return f"read {self.source}{layouts}: {found}; {self.omissions()}; first {first}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
