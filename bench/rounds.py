"""Alternating runs, and the figures that stand for them.

A virtual machine's two cores may share a cache one minute and not the next, which changes every
figure severalfold. So each run is marked near or far, and only like is compared with like.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from probes import Probe, program
from rows import Row

# Microseconds to hand over a cache line. Within one last-level cache it takes well under this.
FAR = 0.13
ATTEMPTS = 3


@dataclass(frozen=True)
class Sample:
    value: float
    cores: str


@dataclass(frozen=True)
class Comparison:
    ours: float
    theirs: float
    cores: str

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def placement() -> str:
    return "far" if program("bench_floors line").run() > FAR else "near"


def sample(probe: Probe) -> Sample:
    for _ in range(ATTEMPTS):
        before, value = placement(), probe.run()
        if placement() == before:
            return Sample(value, before)
    return Sample(value, "mixed")


def compare(row: Row, known: dict[Probe, Sample]) -> Comparison:
    """`known` holds this round's runs, which rows share for as long as the cores stay put."""
    probes = [probe for probe in (row.theirs, row.ours) if probe]
    for _ in range(ATTEMPTS):
        now = placement()
        for probe in probes:
            if probe not in known or known[probe].cores != now:
                known[probe] = sample(probe)
        if len(seen := {known[probe].cores for probe in probes}) == 1:
            break
    theirs = known[row.theirs].value if row.theirs else 1
    return Comparison(known[row.ours].value, theirs, seen.pop() if len(seen) == 1 else "mixed")


def medians(rows: list[Row], rounds: int) -> Iterator[tuple[Row, Comparison, int]]:
    """For each row and placement, the round with the median ratio, and how many rounds had it."""
    results: dict[Row, list[Comparison]] = {row: [] for row in rows}
    for _ in range(rounds):
        known: dict[Probe, Sample] = {}
        for row in rows:
            results[row].append(compare(row, known))
    for row, comparisons in results.items():
        placements = {each.cores for each in comparisons}
        for cores in sorted(placements - {"mixed"} or placements, reverse=True):
            alike = sorted((c for c in comparisons if c.cores == cores), key=lambda c: c.ratio)
            yield row, alike[len(alike) // 2], len(alike)
