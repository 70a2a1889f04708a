"""Times anyverbs beside its peers and the machine's floors, and prints Markdown tables."""

import argparse
import os
import re
import sys
from pathlib import Path

from places import ProgramFailed
from probes import Probe, Unit
from rows import SECTIONS, Row
from sweeps import draw_plots, worst_steps

Round = dict[Probe, float]


def run_round(rows: list[Row]) -> Round:
    figures: Round = {}
    for row in rows:
        for probe in (row.theirs, row.ours):
            if probe and probe not in figures:
                figures[probe] = probe.run()
    return figures


def figure(probe: Probe, figures: Round) -> str:
    value = figures[probe]
    return f"{value:.0f} {probe.unit.value}" if value >= 100 else f"{value:#.3g} {probe.unit.value}"


def describe(row: Row, rounds: list[Round]) -> str:
    """A machine's speed drifts, so the figures are those of the round with the median ratio."""

    def ratio(figures: Round) -> float:
        return figures[row.ours] / (figures[row.theirs] if row.theirs else 1)

    middle = sorted(rounds, key=ratio)[len(rounds) // 2]
    cells = [row.work, figure(row.ours, middle), "", "", "", ""]
    if row.theirs:
        cells[2:5] = row.against, figure(row.theirs, middle), f"{ratio(middle):.2f}x"
    if row.target:
        is_time = row.ours.unit is Unit.MICROSECONDS
        is_met = ratio(middle) <= row.target if is_time else ratio(middle) >= row.target
        cells[5] = f"{'at most ' if is_time else ''}{row.target:.2g}x{'' if is_met else ': missed'}"
    return f"| {' | '.join(cells)} |"


def print_section(title: str, rows: list[Row], rounds: int) -> None:
    figures = [run_round(rows) for _ in range(rounds)]
    print(f"\n## {title}\n")
    print("| Work | anyverbs | Against | Theirs | Ratio | Target |\n|---|---|---|---|---|---|")
    print(*(describe(row, figures) for row in rows), sep="\n", flush=True)


def print_sweeps(rounds: int) -> None:
    print("\n## Sizes\n\n| Operation | Worst step | Bandwidth |\n|---|---|---|")
    print(*worst_steps(rounds), sep="\n", flush=True)
    folder = Path(os.environ["BUILD"], "plots")
    draw_plots(folder, rounds)
    print(f"\nThe plots are in {folder}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run BUILD", description=__doc__)
    parser.add_argument(
        "--only",
        default="",
        metavar="PATTERN",
        help=f"the rows whose 'SECTION: WORK' matches; the sections are {', '.join(SECTIONS)}"
        " and Sizes",
    )
    parser.add_argument("--rounds", type=int, default=5, help="how often to run each (5)")
    options = parser.parse_args()
    wanted = re.compile(options.only, re.IGNORECASE)
    for title, make_rows in SECTIONS.items():
        if rows := [row for row in make_rows() if wanted.search(f"{title}: {row.work}")]:
            print_section(title, rows, options.rounds)
    if wanted.search("Sizes: "):
        print_sweeps(min(options.rounds, 3))


if __name__ == "__main__":
    try:
        main()
    except ProgramFailed as failure:
        sys.exit(f"bench: {failure}")
