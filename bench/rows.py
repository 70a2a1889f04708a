"""What the benchmark compares, section by section."""

from collections.abc import Iterator
from dataclasses import dataclass

from places import NO_DIRECT_PATH, Guest, TwoHosts
from probes import (
    ANYVERBS,
    MIB,
    Probe,
    Unit,
    crowd,
    in_guest,
    libfabric,
    lnet,
    mpi,
    on_device,
    perftest,
    program,
    start_up,
    toward_far_host,
    traffic,
    ucx,
)

KIB = 1 << 10
BANDWIDTH_TESTS = ("ib_send_bw", "ib_write_bw", "ib_read_bw")


@dataclass(frozen=True)
class Row:
    """The target bounds ours / theirs: from above for a time, and otherwise from below."""

    work: str
    ours: Probe
    against: str = ""
    theirs: Probe | None = None
    target: float | None = None


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def stock(command: str, size: int, against: str, theirs: Probe, target: float | None = None) -> Row:
    return Row(f"`{command}`, {size_name(size)}", perftest(command, size), against, theirs, target)


def one_host() -> Iterator[Row]:
    for size, target in ((64 * KIB, 2.5), (MIB, 2), (8, 3)):
        for test in BANDWIDTH_TESTS:
            yield stock(test, size, "UCX sm `tag_bw`", ucx("tag_bw", size), target)
    yield stock("ib_send_lat", 8, "UCX sm `tag_lat`", ucx("tag_lat", 8), 1.8)
    yield stock("ib_send_lat", 8, "libfabric shm", libfabric("shm", 8))
    yield stock("ib_send_lat", MIB, "libfabric shm", libfabric("shm", MIB))
    for test in ("ib_read_lat", "ib_atomic_lat"):
        yield stock(test, 8, "`ib_send_lat`", perftest("ib_send_lat", 8), 3)
    yield stock("ib_write_lat", 8, "`/proc/PID/mem` floor", program("bench_floors proc-mem"), 1.3)
    yield Row(
        "`ib_write_lat`, 8 B, no direct path",
        perftest("ib_write_lat", 8, NO_DIRECT_PATH, count=5000),
        "wake-up floor",
        program("bench_floors wake"),
        1.2,
    )
    yield stock("ib_send_lat", 8, "cache-line floor", program("bench_floors line"))
    for size in (64 * KIB, MIB, 128 * MIB):
        floor = program(f"bench_floors ring {size}", Unit.BANDWIDTH, 1e-9)
        yield stock("ib_write_bw", size, "bare-ring floor", floor)


def two_hosts() -> Iterator[Row]:
    def row(name: str, place: TwoHosts, test: str, size: int, target: float | None) -> Row:
        peer = "tag_lat" if "_lat" in test else "tag_bw"
        work = f"{name}: `{test}`, {size_name(size)}"
        ours = perftest(test, size, place)
        return Row(work, ours, f"UCX tcp `{peer}`", ucx(peer, size, place), target)

    for mtu in (1500, 9000):
        for size, target in ((64 * KIB, 2), (MIB, 1.1), (8, 10)):
            for test in BANDWIDTH_TESTS:
                yield row(f"MTU {mtu}", TwoHosts(mtu), test, size, target)
        yield row(f"MTU {mtu}", TwoHosts(mtu), "ib_send_lat", 8, 1.3)
    for test in BANDWIDTH_TESTS:
        small = perftest(test, 64 * KIB, TwoHosts(1500, socket_buffer=212992))
        usual = perftest(test, 64 * KIB, TwoHosts(1500))
        yield Row(f"212992-byte socket buffers: `{test}`, 64 KiB", small, "MTU 1500", usual, 0.5)
    for mtu in (1500, 9000):
        for test in BANDWIDTH_TESTS:
            yield row(f"MTU {mtu}, 1% loss", TwoHosts(mtu, loss_percent=1), test, 64 * KIB, None)


def soft_roce() -> Iterator[Row]:
    counts = {8: 50000, 64 * KIB: 1000, MIB: 200}
    tests = [(f"ib_{verb}_lat", 8, 1 / 3) for verb in ("send", "write", "read", "atomic")]
    tests += [(test, size, 10) for size in counts for test in BANDWIDTH_TESTS]
    for test, size, target in tests:
        count = 2000 if "_lat" in test else counts[size]
        ours = perftest(test, size, Guest(), count=count)
        theirs = perftest(test, size, Guest(), runner=(), count=count)
        yield Row(f"`{test}`, {size_name(size)}", ours, "Soft-RoCE", theirs, target)
    direct = perftest("ib_write_lat", 8, Guest(), count=2000)
    yield Row(
        "`ib_write_lat`, 8 B", direct, "`/proc/PID/mem` floor", in_guest("bench_floors proc-mem")
    )


def growth() -> Iterator[Row]:
    for qps in (10, 100, 1000):
        many = perftest(f"ib_write_bw -q {qps}", 8, count=2000000 // qps)
        yield Row(f"{qps} active QPs, 8 B", many, "one QP", perftest("ib_write_bw", 8), 0.6)
    idle = traffic(8, "--write --idle-qps 10000 --idle-regions 100000")
    yield Row("10,000 idle QPs and 100,000 MRs, 8 B", idle, "none", traffic(8, "--write"), 0.6)
    yield Row("two threads on one core, 8 B", traffic(8, "--threads 2"), "one", traffic(8))
    for manner, yields, target in (("spinning", False, 1), ("yielding when idle", True, None)):
        work = f"all-reduce of 8 B by 8 processes, {manner}"
        yield Row(work, crowd(True, yields), "UCX sm", crowd(False, yields), target)


def variations() -> Iterator[Row]:
    """Each against the plain RC form of the same test."""
    forms = {
        "ib_send_bw": ("-c UC", "-c UD", "-c XRC", "--use-srq", "-b", "-e", "--odp"),
        "ib_write_bw": ("-c UC", "-c XRC", "-b"),
        "ib_read_bw": ("-c XRC", "-b", "-e"),
        "ib_send_lat": ("-c UC", "-c UD", "-c XRC", "-e"),
        "ib_write_lat": ("-c UC",),
        "ib_read_lat": ("-e",),
    }
    for test, options in forms.items():
        for option in options:
            large = 4 * KIB if "UD" in option else 64 * KIB
            for size in (8,) if "_lat" in test else (8, large):
                yield stock(f"{test} {option}", size, "plain", perftest(test, size))
    for kind in ("FETCH_AND_ADD", "CMP_AND_SWAP"):
        yield stock(f"ib_atomic_bw -A {kind}", 8, "`ib_read_bw`", perftest("ib_read_bw", 8))


def shapes() -> Iterator[Row]:
    """Each against the same SENDs from one aligned, cached buffer, through the classic calls."""
    cases = [
        ("`ibv_wr_*` and extended polling", "--extended", (8, 64 * KIB)),
        ("a buffer at an odd address", "--offset 3", (1000, 64 * KIB + 1)),
        ("4 SGEs", "--sges 4", (64, 64 * KIB, MIB)),
        ("512 MiB of buffers", f"--footprint {512 * MIB}", (4 * KIB, MIB)),
    ]
    for name, options, sizes in cases:
        for size in sizes:
            yield Row(f"{name}, {size_name(size)}", traffic(size, options), "plain", traffic(size))
    extended = traffic(8, "--latency --extended")
    yield Row(f"{cases[0][0]}, latency", extended, "plain", traffic(8, "--latency"))


def middleware() -> Iterator[Row]:
    for test, size in (("tag_lat", 8), ("tag_bw", 8), ("tag_bw", 64 * KIB), ("tag_bw", MIB)):
        work = f"`ucx_perftest -t {test}`, {size_name(size)}"
        yield Row(work, ucx(test, size, over_verbs=True), "its sm", ucx(test, size))
    for size in (8, 64 * KIB, MIB):
        work = f"`fi_pingpong -e rdm`, {size_name(size)}"
        yield Row(work, libfabric("verbs", size), "its shm", libfabric("shm", size))
    for operation in ("ping-pong", "all-reduce"):
        for size in (8, MIB):
            work = f"Open MPI {operation}, {size_name(size)}"
            yield Row(work, mpi(operation, size, True), "its vader", mpi(operation, size, False))


def control() -> Iterator[Row]:
    yield Row("`anyverbs run true`", start_up("anyverbs run true"), "`true`", start_up("true"))
    operations = {
        "open": "open and close the device",
        "query-port": "`ibv_query_port`",
        "cached-port": "`ibv_query_port_ex`, cached fields",
        "ah": "create and destroy an address handle",
        "register-page": "register and deregister 4 KiB",
        "register-mib": "register and deregister 1 MiB",
        "qp": "create, connect and destroy a QP",
    }
    for operation, work in operations.items():
        yield Row(work, on_device(f"bench_control {operation}"))
    yield Row("an address handle to a known neighbour", toward_far_host("bench_control ah"))
    for at_once, manner in ((1, "one at a time"), (100, "100 at a time")):
        few, many = (on_device(f"bench_connections {count} {at_once}") for count in (100, 10000))
        yield Row(f"each of 10,000 librdmacm connections, {manner}", many, "each of 100", few, 1.2)


def srd() -> Iterator[Row]:
    """Against RC on the roce device. SRD reorders, as by default, and signals every request."""
    cases = (
        ("ib_send_bw", (8, 8 * KIB)),
        ("ib_read_bw", (8, 64 * KIB, MIB)),
        ("ib_send_lat", (8,)),
    )
    for test, sizes in cases:
        for size in sizes:
            ours = perftest(f"{test} -c SRD -x 0", size, runner=(*ANYVERBS, "--device", "efa"))
            work, target = f"`{test} -c SRD`, {size_name(size)}", None if "_lat" in test else 0.7
            yield Row(work, ours, "RC", perftest(test, size), target)


def paths() -> Iterator[Row]:
    def look_up(nodes: int, options: str = "") -> Probe:
        return program(f"anyverbs run --subnet torus:{nodes} {options} bench_paths {nodes}")

    yield Row("a cached look-up, 10,000 nodes", look_up(10000), "10 nodes", look_up(10))
    yield Row("a look-up that asks the SA", look_up(10000, "--path-cache 0"))


def storage() -> Iterator[Row]:
    for work, size, options, target in (
        ("PUT", MIB, "--op put", 0.8),
        ("GET", MIB, "--op get", 0.8),
        ("PUT in 257 fragments", MIB, "--fragments 257 --offset 1", None),
        ("PUT", 64 * KIB, "--op put", None),
    ):
        name = f"LNet {work}, {size_name(size)}"
        yield Row(name, lnet(size, options), "`ib_write_bw`", perftest("ib_write_bw", size), target)
    yield Row("LNet PUT with its ACK, 8 B (target: 1 M/s)", lnet(8, "--op put"))
    fast, plain = (on_device(f"bench_control {way}register-mib") for way in ("fast-", ""))
    yield Row("register and invalidate 256 pages", fast, "`ibv_reg_mr`, `ibv_dereg_mr`", plain, 0.5)


SECTIONS = {
    "One host": one_host,
    "Two hosts": two_hosts,
    "In a guest": soft_roce,
    "Growth": growth,
    "Transports and modes": variations,
    "Interfaces and buffers": shapes,
    "SRD": srd,
    "Middleware": middleware,
    "Control path": control,
    "Path records": paths,
    "LNet and fast registration": storage,
}
