"""Every operation of every QP type at every size, and the search for cliffs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from places import Process, finish
from probes import ANYVERBS, MIB
from rounds import placement
from rows import KIB, size_name

SENDS = ("send", "send-immediate")
WRITES = ("write", "write-immediate")
ATOMICS = ("fetch-add", "compare-swap", "atomic-write")
LOCAL = ("bind-invalidate",)
OPERATIONS = {
    "RC": (*SENDS, "send-invalidate", *WRITES, "read", *ATOMICS, *LOCAL),
    "XRC": (*SENDS, *WRITES, "read", *ATOMICS, *LOCAL),
    "UC": (*SENDS, *WRITES, *LOCAL),
    "UD": SENDS,
    "SRD": (*SENDS, *WRITES, "read"),
}
LONGEST_SEND = {"UD": 4 * KIB, "SRD": 8 * KIB}
# Just past a power of two is where a design has its edges.
SIZES = sorted({2**power + extra for power in range(29) for extra in (0, 1)})[:-1]
SHOWN = (8, 4 * KIB, 64 * KIB, MIB, 256 * MIB)
TARGET = 0.5
REPEATS = 5


@dataclass(frozen=True)
class Stream:
    type: str
    operation: str

    def sizes(self) -> list[int]:
        if self.operation in ATOMICS + LOCAL:
            return [8]
        limit = LONGEST_SEND.get(self.type) if self.operation in SENDS else None
        return [size for size in SIZES if not limit or size <= limit]

    def rates(self, sizes: Sequence[int]) -> list[float]:
        device = "efa" if self.type == "SRD" else "roce"
        command = ["unprivileged", *ANYVERBS, "--device", device, "bench_sweep", self.type]
        output = finish(Process([*command, self.operation, *map(str, sizes)]))
        return [float(line) for line in output.split()]

    def step(self, below: int, size: int) -> float:
        """The median of alternating runs, since the cores may have moved between two."""
        rates = self.rates([below, size] * REPEATS)
        ratios = [after * size / (before * below) for before, after in zip(rates[::2], rates[1::2])]
        return sorted(ratios)[REPEATS // 2]


def worst_step(stream: Stream, rates: dict[int, float]) -> str:
    """Measures the worst step again, until the worst is one that has been."""
    steps = {(a, b): rates[b] * b / (rates[a] * a) for a, b in zip(rates, list(rates)[1:])}
    confirmed = set()
    while steps:
        worst = min(steps, key=steps.__getitem__)
        if worst in confirmed:
            missed = "" if steps[worst] >= TARGET else ": missed"
            return f"{steps[worst]:.2f}x at {size_name(worst[1])}{missed}"
        confirmed.add(worst)
        steps[worst] = stream.step(*worst)
    return ""


def describe(stream: Stream) -> str:
    before, sizes = placement(), stream.sizes()
    rates = dict(zip(sizes, stream.rates(sizes)))
    cells = [stream.type, stream.operation, before if placement() == before else "mixed"]
    for size in SHOWN:
        scale = 1e-6 if size == 8 else size * 1e-9
        cells.append(f"{rates[size] * scale:.1f}" if size in rates else "")
    return f"| {' | '.join([*cells, worst_step(stream, rates)])} |"


def table() -> Iterator[str]:
    sizes = [f"{size_name(size)}, {'M/s' if size == 8 else 'GB/s'}" for size in SHOWN]
    columns = ["Type", "Operation", "Cores", *sizes, "Worst step"]
    yield f"| {' | '.join(columns)} |"
    yield "|---" * len(columns) + "|"
    for type_name, operations in OPERATIONS.items():
        for operation in operations:
            yield describe(Stream(type_name, operation))
