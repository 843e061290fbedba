"""What a benchmark returns."""

from dataclasses import dataclass, field


class Table:
    """Cells are text, so that a figure is stored with the precision at which it is shown."""

    def __init__(self, *header: str) -> None:
        self.header = list(header)
        self.rows: list[list[str]] = []

    def add(self, *cells: str) -> "Table":
        if len(cells) != len(self.header):
            raise ValueError(f"the row {cells} does not fit the header {self.header}")
        self.rows.append(list(cells))
        return self

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


@dataclass(frozen=True)
class Report:
    tables: dict[str, Table]
    targets: dict[str, bool] = field(default_factory=dict)  # Whether each one was met.

    @property
    def missed(self) -> list[str]:
        return [target for target, is_met in self.targets.items() if not is_met]
