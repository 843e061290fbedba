"""What every benchmark prints."""

from importlib.metadata import version

from processes import processor_name


def print_setting(subject: str, cores: int, *packages: str) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"{subject}; {cores} cores of {processor_name()}; {versions}\n")


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def verdict(targets: dict[str, bool]) -> int:
    """Prints whether each target was met, and returns the exit status."""
    for target, met in targets.items():
        print(f"- {'met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1
