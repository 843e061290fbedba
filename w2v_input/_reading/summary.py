"""The line in which `stage` and `train` say what they read."""

import copy
from collections import Counter


class Summary:
    def __init__(self, source: str) -> None:
        # The last two count by what is counted, such as "edges".
        self.source, self.layouts = source, Counter[str]()
        self.found, self.left_out = Counter[str](), Counter[str]()
        self._before = Counter[str](), Counter[str]()

    def begin_pass(self) -> None:
        """Forgets what an earlier pass over the same corpus has counted."""
        self.found, self.left_out = (each.copy() for each in self._before)

    def carried_over(self) -> "Summary":
        """Returns a summary whose passes begin with these counts."""
        later = copy.copy(self)
        later._before = self.found, self.left_out
        return later

    def omissions(self) -> str:
        return f"left out {_listed(self.left_out) or 'nothing'}"

    def line(self, first_words: list[str]) -> str:
        layouts = f" ({'; '.join(self.layouts):.300})" * bool(self.layouts)
        first = ", ".join(repr(word[:30] + "..." * (len(word) > 30)) for word in first_words)
        found = _listed(self.found)
        return f"read {self.source}{layouts}: {found}; {self.omissions()}; first {first}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
