"""Where a program runs: on this host, across a veth to a second, or in an emulated guest."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

PATIENCE = 120
FAR_ADDRESS = "10.78.0.2"
ON_FAR_HOST = ("ip", "netns", "exec", "host2")

LOSS_RULES = """table inet loss {{ chain input {{
    type filter hook input priority 0
    tcp sport {{ 13337, 18515 }} accept
    tcp dport {{ 13337, 18515 }} accept
    numgen random mod 100 < {percent} drop
}}; }}"""


class ProgramFailed(Exception):
    """A program failed, hung, or printed no figure."""


class Process(subprocess.Popen[str]):
    """Its output goes to a file, since a pipe that nobody is reading yet would stop it."""

    def __init__(self, command: Sequence[str]) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (it lives as long as this)
        super().__init__(
            command, stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log, text=True
        )

    def output(self) -> str:
        self.log.seek(0)
        return self.log.read()


def finish(*processes: Process) -> str:
    """Waits for all to succeed, and returns what the first printed."""

    def kill_all() -> None:
        for process in processes:
            process.kill()

    # Unlike a time limit on wait(), a timer does not round the time of a short program up.
    patience = threading.Timer(PATIENCE, kill_all)
    patience.start()
    try:
        for process in processes:
            if process.wait():
                raise ProgramFailed(f"{process.args!r} failed:\n{process.output()}")
    finally:
        patience.cancel()
        kill_all()
    return processes[0].output()


def await_port(port: int, server: Process, host: Sequence[str] = ()) -> None:
    while not subprocess.check_output([*host, "ss", "-Hltn", f"sport = {port}"]):
        if server.poll() is not None:
            raise ProgramFailed(f"{server.args!r} did not listen:\n{server.output()}")
        time.sleep(0.002)


def on_core(core: int) -> list[str]:
    return ["taskset", "-c", str(core), "unprivileged"]


@dataclass(frozen=True)
class OneHost:
    """Each process has its own core, and runs under `wrapper`."""

    wrapper: tuple[str, ...] = ()

    def pair(self, port: int, server: Sequence[str], client: Sequence[str]) -> str:
        serving = Process([*self.wrapper, *on_core(1), *server])
        await_port(port, serving)
        return finish(Process([*self.wrapper, *on_core(0), *client, "127.0.0.1"]), serving)


@cache
def add_far_host() -> None:
    script = f"""ip netns add host2
        ip link add name veth up type veth peer name veth netns host2
        ip address add 10.78.0.1/24 dev veth
        ip -n host2 address add {FAR_ADDRESS}/24 dev veth
        ip -n host2 link set veth up"""
    subprocess.run(["sh", "-ec", script], check=True)


@dataclass(frozen=True)
class TwoHosts:
    """Two network namespaces that a veth joins, each with its own core."""

    mtu: int
    loss_percent: int = 0
    socket_buffer: int | None = None

    def configure(self) -> None:
        add_far_host()
        # With offload, loss would strike whole batches of up to 64 KiB instead of packets.
        segments = 1 if self.loss_percent else 65535
        rules = LOSS_RULES.format(percent=self.loss_percent) if self.loss_percent else ""
        link = f"ip link set veth mtu {self.mtu} gso_max_segs {segments}".split()
        for host in ((), ON_FAR_HOST):
            subprocess.run([*host, *link], check=True)
            subprocess.run(
                [*host, "nft", "-f", "-"], input=f"flush ruleset\n{rules}", text=True, check=True
            )

    def pair(self, port: int, server: Sequence[str], client: Sequence[str]) -> str:
        self.configure()
        settings = ["env", "ANYVERBS_NETWORK=veth", "UCX_NET_DEVICES=veth"]
        if self.socket_buffer:
            settings.append(f"ANYVERBS_SOCKET_BUFFER={self.socket_buffer}")
        serving = Process([*ON_FAR_HOST, *on_core(1), *settings, *server])
        await_port(port, serving, ON_FAR_HOST)
        return finish(Process([*on_core(0), *settings, *client, FAR_ADDRESS]), serving)


@cache
def guest_shell() -> subprocess.Popen[str]:
    script = """. "$SOURCE/tests/support/script.sh"
        . "$SOURCE/tests/network/guest.sh"
        boot_guest
        while read -r command; do
            guest_run "$command"
            cat /tmp/guest.out
            echo .
        done"""
    return subprocess.Popen(
        ["bash", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"GUEST_CORES": "2", "PATIENCE": str(PATIENCE)},
    )


@dataclass(frozen=True)
class Guest:
    """A QEMU guest that has Soft-RoCE. Its two cores are emulated."""

    def run(self, line: str) -> str:
        shell = guest_shell()
        assert shell.stdin and shell.stdout
        print(f"PATH=$PATH:{os.environ['BUILD']}/bin; {line}", file=shell.stdin, flush=True)
        output = ""
        for printed in shell.stdout:
            if printed == ".\n":
                return output
            output += printed
        raise ProgramFailed(f"the guest stopped while running {line}")

    def pair(self, port: int, server: Sequence[str], client: Sequence[str]) -> str:
        return self.run(
            f"taskset -c 1 {' '.join(server)} >/dev/null &"
            f" until grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp{{,6}}; do sleep 0.1; done;"
            f" taskset -c 0 {' '.join(client)} 127.0.0.1 && wait $!"
        )


Place = OneHost | TwoHosts | Guest

HERE = OneHost()
# In PID namespaces of their own, neither can open the other's memory.
NO_DIRECT_PATH = OneHost(("unshare", "--pid", "--fork", "--kill-child", "--mount-proc"))
