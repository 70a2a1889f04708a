"""Latency and bandwidth against size, drawn beside the peers."""

import subprocess
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from probes import Probe, Unit, libfabric, perftest, ucx
from rounds import placement, sample
from rows import size_name

Series = dict[str, Callable[[int], Probe]]

BANDWIDTH: Series = {
    "anyverbs SEND": lambda size: perftest("ib_send_bw", size, unit=Unit.BANDWIDTH),
    "anyverbs WRITE": lambda size: perftest("ib_write_bw", size, unit=Unit.BANDWIDTH),
    "anyverbs READ": lambda size: perftest("ib_read_bw", size, unit=Unit.BANDWIDTH),
    "UCX sm": lambda size: ucx("tag_bw", size, unit=Unit.BANDWIDTH),
}
LATENCY: Series = {
    "anyverbs SEND": lambda size: perftest("ib_send_lat", size),
    "UCX sm": lambda size: ucx("tag_lat", size),
    "libfabric shm": lambda size: libfabric("shm", size),
}
COLOURS = {
    "anyverbs SEND": "#0072b2",
    "anyverbs WRITE": "#56b4e9",
    "anyverbs READ": "#009e73",
    "UCX sm": "#d55e00",
    "libfabric shm": "#cc79a7",
}


def measure(series: Series, sizes: list[int]) -> tuple[str, list[list[float]]]:
    """One run for each point, all with the cores in the placement that first has them all."""
    probes = [[make(size) for make in series.values()] for size in sizes]
    points = [probe for row in probes for probe in row]
    figures: dict[str, dict[Probe, float]] = defaultdict(dict)
    while len(figures[cores := placement()]) < len(points):
        probe = next(probe for probe in points if probe not in figures[cores])
        run = sample(probe)
        figures[run.cores][probe] = run.value
    return cores, [
        [size, *map(figures[cores].__getitem__, row)] for size, row in zip(sizes, probes)
    ]


def plot(path: Path, label: str, series: Series, sizes: list[int]) -> None:
    cores, rows = measure(series, sizes)
    lines = ", ".join(
        f"$figures using 1:{column} title '{name}' linecolor '{COLOURS[name]}'"
        " linewidth 2 pointtype 7 pointsize 0.4"
        for column, name in enumerate(series, start=2)
    )
    script = [
        "$figures << END",
        *(" ".join(map(str, row)) for row in rows),
        "END",
        "set terminal svg size 720,400 font 'sans-serif,12' background 'white'",
        f"set output '{path}'",
        "set style data linespoints; set grid; set key left top Left reverse",
        "set logscale x 4; set logscale y; set xrange [1:*]",
        f"set xtics ({', '.join(f'{size_name(size)!r} {size}' for size in sizes[::2])})",
        f"set xlabel 'Message size ({cores} cores)'; set ylabel '{label}'",
        f"plot {lines}",
    ]
    subprocess.run(["gnuplot"], input="\n".join(script), text=True, check=True)


def draw_plots(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sizes = [4**power for power in range(15)]
    plot(folder / "bandwidth.svg", "Bandwidth (GB/s)", BANDWIDTH, sizes)
    plot(folder / "latency.svg", "Latency, one way (us)", LATENCY, sizes[:11])
