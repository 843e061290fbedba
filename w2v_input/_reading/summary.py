"""The line in which `stage` and `train` say what they read."""

from collections import Counter


class Summary:
    def __init__(self, source: str) -> None:
        # The last two count by what is counted, such as "edges".
        self.source, self.layouts = source, Counter[str]()
        self.found, self.left_out = Counter[str](), Counter[str]()

    def line(self, first_words: list[str]) -> str:
        found, left_out = (
            ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
            for counts in (self.found, self.left_out)
        )
        layouts = f" ({'; '.join(self.layouts):.300})" * bool(self.layouts)
        first = ", ".join(f"{word!r:.30}" for word in first_words)
        return (
            f"read {self.source}{layouts}: {found}; left out {left_out or 'nothing'}; first {first}"
        )
