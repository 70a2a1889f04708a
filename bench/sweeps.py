"""Latency and bandwidth against size: the plots, and the search for cliffs."""

import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from probes import Probe, Unit, libfabric, perftest, traffic, ucx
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


def median_figures(probes: list[Probe], rounds: int) -> list[float]:
    figures = [[probe.run() for probe in probes] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures)]


def plot(path: Path, label: str, series: Series, sizes: list[int], rounds: int) -> None:
    rows = [
        [size, *median_figures([make(size) for make in series.values()], rounds)] for size in sizes
    ]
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
        f"set xlabel 'Message size'; set ylabel '{label}'",
        f"plot {lines}",
    ]
    subprocess.run(["gnuplot"], input="\n".join(script), text=True, check=True)


def draw_plots(folder: Path, rounds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sizes = [4**power for power in range(15)]
    plot(folder / "bandwidth.svg", "Bandwidth (GB/s)", BANDWIDTH, sizes, rounds)
    plot(folder / "latency.svg", "Latency, one way (us)", LATENCY, sizes[:11], rounds)


def worst_steps(rounds: int) -> Iterator[str]:
    """For each operation, the size that does worst beside the one below it."""
    # Just past a power of two is where a design has its edges.
    sizes = sorted({2**power + extra for power in range(29) for extra in (0, 1)})[:-1]
    for name, options in (("SEND", ""), ("WRITE", "--write")):
        figures = [
            median_figures([traffic(size, options, Unit.BANDWIDTH)], rounds)[0] for size in sizes
        ]
        ratio, below, size = min(
            (figures[i + 1] / figures[i], sizes[i], sizes[i + 1]) for i in range(len(sizes) - 1)
        )
        yield f"| {name} | {size_name(below)} to {size_name(size)} | {ratio:.2f}x |"
