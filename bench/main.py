"""Times anyverbs beside its peers and the machine's floors, and prints Markdown tables."""

import argparse
import os
import re
import sys
from pathlib import Path

from places import ProgramFailed
from plots import draw_plots
from probes import Unit
from rounds import Comparison, medians
from rows import SECTIONS, Row
from steps import table


def figure(value: float, unit: Unit) -> str:
    return f"{value:.0f} {unit.value}" if value >= 100 else f"{value:#.3g} {unit.value}"


def describe(row: Row, result: Comparison, rounds: int) -> str:
    unit = row.ours.unit
    cells = [row.work, f"{result.cores}, {rounds}", figure(result.ours, unit), "", "", "", ""]
    if row.theirs:
        cells[3:6] = row.against, figure(result.theirs, unit), f"{result.ratio:.2f}x"
    if row.target:
        is_time = unit is Unit.MICROSECONDS
        is_met = result.ratio <= row.target if is_time else result.ratio >= row.target
        cells[6] = f"{'at most ' if is_time else ''}{row.target:.2g}x{'' if is_met else ': missed'}"
    return f"| {' | '.join(cells)} |"


def print_section(title: str, rows: list[Row], rounds: int) -> None:
    print(
        f"\n## {title}\n\n| Work | Cores, rounds | anyverbs | Against | Theirs | Ratio | Target |"
    )
    print("|---" * 7 + "|", flush=True)
    for result in medians(rows, rounds):
        print(describe(*result), flush=True)


def print_plots() -> None:
    folder = Path(os.environ["BUILD"], "plots")
    draw_plots(folder)
    print(f"\nThe plots are in {folder}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run BUILD", description=__doc__)
    parser.add_argument(
        "--only",
        default="",
        metavar="PATTERN",
        help=f"the rows whose 'SECTION: WORK' matches; the sections are {', '.join(SECTIONS)},"
        " Sizes and Plots",
    )
    parser.add_argument("--rounds", type=int, default=5, help="how often to run each (5)")
    options = parser.parse_args()
    wanted = re.compile(options.only, re.IGNORECASE)
    for title, make_rows in SECTIONS.items():
        if rows := [row for row in make_rows() if wanted.search(f"{title}: {row.work}")]:
            print_section(title, rows, options.rounds)
    if wanted.search("Sizes: "):
        print("\n## Sizes\n")
        for line in table():
            print(line, flush=True)
    if wanted.search("Plots: "):
        print_plots()


if __name__ == "__main__":
    try:
        main()
    except ProgramFailed as failure:
        sys.exit(f"bench: {failure}")
