"""Runs one benchmark and prints its tables. Exits with 1 if it misses a target."""

import argparse
import sys
from collections.abc import Sequence

from . import registry, saving
from .common.options import add_options
from .common.processes import USUAL_CORES, pin_to_cores


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m profiles", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True, metavar="NAME")
    for name in registry.BENCHMARKS:
        command = commands.add_parser(name, help=registry.summary(name))
        if name in argv[:1]:
            benchmark = registry.load(name)
            command.description = benchmark.__doc__
            add_options(command, benchmark.run)
            add = command.add_argument
            add("--cores", type=int, default=USUAL_CORES, help="use so many (default: %(default)s)")
            add("--save", action="store_true", help="store the results and rewrite README.md")
            add("--label", default="", help="store them under this name, such as the corpus's")
    commands.add_parser("render", help="Rewrites the README's tables and chart from results/.")
    return parser.parse_args(argv)


def main(argv: Sequence[str]) -> int:
    options = vars(parse(argv))
    name = options.pop("name")
    if name == "render":
        saving.write_readme()
        saving.draw_chart()
        return 0
    save, label = options.pop("save"), options.pop("label")
    pin_to_cores(options.pop("cores"))
    report = registry.load(name).run(**options)
    print(*saving.describe_machine().values(), sep="; ", end="\n\n")
    for table in report.tables.values():
        print(table.markdown(), end="\n\n")
    for target in report.targets:
        print(f"- {'MISSED' if target in report.missed else 'met'}: {target}")
    if save:
        saving.save(name, label, report)
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
