"""Progress bars, all of one style."""

from tqdm import tqdm


def progress_bar(label: str, total: int | None, unit: str, show: bool) -> tqdm:
    """A bar on standard error. It is wiped when done, so an error stands alone."""
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, leave=False, disable=not show)
