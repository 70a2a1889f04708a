"""A probe runs one program once, and reads one figure from it."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from places import (
    FAR_ADDRESS,
    HERE,
    Guest,
    Place,
    Process,
    ProgramFailed,
    TwoHosts,
    finish,
    on_core,
)

MIB = 1 << 20
ANYVERBS = ("anyverbs", "run")
OVER_UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"


class Unit(Enum):
    MICROSECONDS = "us"
    BANDWIDTH = "GB/s"
    RATE = "M/s"


@dataclass(frozen=True)
class Probe:
    """Probes with equal keys are the same run, which a round makes only once."""

    key: str
    unit: Unit
    run: Callable[[], float] = field(compare=False)


def natural_unit(size: int) -> Unit:
    return Unit.RATE if size <= 256 else Unit.BANDWIDTH


def from_rate(per_second: float, size: int, unit: Unit) -> float:
    return per_second / 1e6 if unit is Unit.RATE else per_second * size / 1e9


def count_for(size: int, place: Place, unit: Unit) -> int:
    """Enough messages to last about a fifth of a second."""
    slowness = 1
    if isinstance(place, TwoHosts):
        slowness = 100 if place.loss_percent else 10
    if isinstance(place, Guest):
        slowness = 500
    nanoseconds = (2000 if unit is Unit.MICROSECONDS else 100) + size / 20
    return max(5, int(2e8 / slowness / nanoseconds))


def rows_starting(output: str, first: int) -> list[list[float]]:
    """The numbers of each line that starts with `first`."""
    lines = re.findall(rf"^[ \t]*{first}[ \t](?:[\d. \t]|inf)+$", output, re.MULTILINE)
    if not lines:
        raise ProgramFailed(f"no line of figures starts with {first}:\n{output}")
    return [[float(word) for word in line.split()] for line in lines]


def perftest(
    command: str,
    size: int,
    place: Place = HERE,
    unit: Unit | None = None,
    runner: Sequence[str] = ANYVERBS,
    count: int | None = None,
) -> Probe:
    """Stock perftest, with its defaults but for the size and the number of messages."""
    chosen = Unit.MICROSECONDS if "_lat" in command else unit or natural_unit(size)
    words = [*runner, *command.split(), "-F", "-n", str(count or count_for(size, place, chosen))]
    words += [] if "atomic" in command else ["-s", str(size)]
    # Finding the peak takes time that grows with the square of the count.
    words += [] if chosen is Unit.MICROSECONDS else ["-N"]

    def run() -> float:
        # perftest times the processor's clock, and has no figures when that was too unsteady.
        for _ in range(5):
            output = place.pair(18515, words, words)
            if "Correlation coefficient" not in output:
                break
        rows = rows_starting(output, size)
        if chosen is Unit.MICROSECONDS:
            return rows[0][4]
        per_second = rows[0][4] * 1e6 if size < MIB else rows[0][3] * MIB / size
        return from_rate(per_second, size, chosen)

    return Probe(f"{words} {place} {chosen}", chosen, run)


def ucx(
    test: str, size: int, place: Place = HERE, unit: Unit | None = None, over_verbs: bool = False
) -> Probe:
    """ucx_perftest on its best transport for the place, or on anyverbs."""
    chosen = Unit.MICROSECONDS if "_lat" in test else unit or natural_unit(size)
    count = count_for(size, place, chosen)
    transport = "rc_verbs,ud_verbs" if over_verbs else "sm"
    if isinstance(place, TwoHosts):
        transport, count = "tcp", min(count, 30000)
    words = [*(ANYVERBS if over_verbs else ()), "env", f"UCX_TLS={transport}", "ucx_perftest"]
    words += f"-f -t {test} -s {size} -n {count} -w {count // 10 + 1}".split()

    def run() -> float:
        rows = rows_starting(place.pair(13337, words, words), count)
        if chosen is Unit.MICROSECONDS:
            return rows[0][3]
        return from_rate(rows[0][5] * MIB / size, size, chosen)

    return Probe(f"{words} {place} {chosen}", chosen, run)


def libfabric(provider: str, size: int, unit: Unit = Unit.MICROSECONDS) -> Probe:
    """fi_pingpong, as the time or the bandwidth of one way."""
    words = [*(ANYVERBS if provider != "shm" else ()), "fi_pingpong", "-p", provider, "-e", "rdm"]
    words += ["-S", str(size), "-I", str(count_for(size, HERE, Unit.MICROSECONDS))]

    def run() -> float:
        microseconds = float(HERE.pair(47592, words, words).split()[-2])
        return microseconds if unit is Unit.MICROSECONDS else size / microseconds / 1e3

    return Probe(f"{words} {unit}", unit, run)


def program(command: str, unit: Unit = Unit.MICROSECONDS, scale: float = 1) -> Probe:
    """One of the programs here, which print one number."""

    def run() -> float:
        return float(finish(Process(["unprivileged", *command.split()])).split()[-1]) * scale

    return Probe(f"{command} {unit}", unit, run)


def in_guest(command: str) -> Probe:
    """A program that prints microseconds."""
    return Probe(
        f"{command} in a guest", Unit.MICROSECONDS, lambda: float(Guest().run(command).split()[0])
    )


def on_device(command: str, unit: Unit = Unit.MICROSECONDS, scale: float = 1) -> Probe:
    return program(f"{' '.join(ANYVERBS)} {command}", unit, scale)


def toward_far_host(command: str) -> Probe:
    """A program that takes the address of a second host, where nothing need run."""
    probe = on_device(f"--network veth {command} {FAR_ADDRESS}")

    def run() -> float:
        TwoHosts(1500).configure()
        return probe.run()

    return Probe(f"{command} {FAR_ADDRESS}", Unit.MICROSECONDS, run)


def traffic(size: int, options: str = "", unit: Unit | None = None) -> Probe:
    chosen = Unit.MICROSECONDS if "--latency" in options else unit or natural_unit(size)
    command = f"bench_traffic --size {size} --count {count_for(size, HERE, chosen) // 2} {options}"
    scale = 1 if chosen is Unit.MICROSECONDS else from_rate(1, size, chosen)
    return on_device(command, chosen, scale)


def mpi(operation: str, size: int, over_verbs: bool) -> Probe:
    job = f"bench_mpi {operation} {size} {count_for(size * 4, HERE, Unit.MICROSECONDS)}"
    if over_verbs:
        return on_device(f"mpirun -n 2 {OVER_UCX} -x UCX_TLS=rc_verbs,ud_verbs,self {job}")
    return program(f"mpirun -n 2 --mca pml ob1 --mca btl self,vader {job}")


def crowd(over_verbs: bool, yields: bool) -> Probe:
    """Eight ranks in step on two cores, through UCX. Unless it `yields`, Open MPI only spins."""
    transports = "rc_verbs,ud_verbs" if over_verbs else "sm"
    command = (
        f"mpirun -n 8 --oversubscribe --bind-to none --mca mpi_yield_when_idle {yields:d}"
        f" {OVER_UCX} -x UCX_TLS={transports},self bench_mpi all-reduce 8 {5000 if yields else 50}"
    )
    return on_device(command) if over_verbs else program(command)


def lnet(size: int, options: str) -> Probe:
    """anyverbs-lnet selftest, which waits by itself for its server to listen."""
    unit = natural_unit(size)
    test = f"selftest 127.0.0.1 --check none -s {size} -n {count_for(size, HERE, unit)} {options}"

    def run() -> float:
        server = Process([*on_core(1), "anyverbs-lnet", "serve", "--once"])
        output = finish(Process([*on_core(0), "anyverbs-lnet", *test.split()]), server)
        return from_rate(float(re.findall(r"(\d+) RPC/s", output)[-1]), size, unit)

    return Probe(f"anyverbs-lnet {test}", unit, run)


def start_up(command: str) -> Probe:
    """Microseconds from starting a command to its end."""

    def run() -> float:
        times = []
        for _ in range(21):
            began = time.perf_counter()
            finish(Process(command.split()))
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1e6

    return Probe(f"start-up {command}", Unit.MICROSECONDS, run)
