"""UCX's own benchmark, as a contender. Its server listens on every address, so it needs a network namespace."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rounds import Contender

PORT = 13337
# Left to itself, ucx_perftest puts its buffers in shared memory.
SETTINGS = {
    "shm": {"UCX_TLS": "self,sm", "UCX_ALLOC_PRIO": "mmap"},
    "mapped": {"UCX_TLS": "self,sm"},
    "tcp": {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"},
}


@dataclass(frozen=True)
class Case:
    test: str
    size: int = 8
    outstanding: int = 1

    def options(self, link: str, seconds: float) -> str:
        """It takes a count and no time, so that comes from a guess."""
        guess = 10e-6 + self.size / 4e9 if link == "tcp" else 0.5e-6 + self.size / 8e9
        count = max(int(seconds / guess), 2 * self.outstanding, 20)
        return f"-t {self.test} -s {self.size} -O {self.outstanding} -n {count} -w {count // 5}"

    def nanoseconds(self, row: str) -> float:
        """The mean. For single operations the median, where that is lower: in a stream it leaves out the waiting."""
        median, _, overall = (float(field) * 1000 for field in row.split(",")[2:5])
        return min(median, overall) if self.outstanding == 1 and self.test != "ucp_put_bw" else overall


# The yardstick's tests that it has a counterpart of.
COUNTERPARTS = {
    "tag_lat": Case("tag_lat"),
    "tag_rate": Case("tag_bw", 8, 64),
    "tag_1m": Case("tag_bw", 1 << 20, 4),
    "read_lat": Case("ucp_get"),
    "write_1m": Case("ucp_put_bw", 1 << 20),
    "read_1m": Case("ucp_get", 1 << 20),
    "fadd_lat": Case("ucp_fadd"),
    "fadd_rate": Case("ucp_fadd", 8, 32),
    "cswap_lat": Case("ucp_cswap"),
}


def await_listener(server: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + 10
    while server.poll() is None and time.monotonic() < deadline:
        if f":{PORT:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text():
            return True
        time.sleep(0.005)
    return False


def run_pair(command: list[str], settings: dict[str, str]) -> list[str]:
    """The client's rows, or none if it failed."""
    with subprocess.Popen([*command, "-c", "1"], env=settings, stdout=subprocess.DEVNULL) as server:
        try:
            if not await_listener(server):
                return []
            output = subprocess.check_output([*command, "-c", "0", "127.0.0.1"], env=settings, text=True, timeout=60)
            server.wait(10)
            return [row for row in output.splitlines() if row.startswith("case,")]
        except subprocess.SubprocessError:
            return []
        finally:
            server.kill()


def contender(program: Path, link: str, cases: list[Case], seconds: float) -> Contender:
    def run() -> list[float] | None:
        with tempfile.NamedTemporaryFile("w") as batch:
            batch.writelines(f"case {case.options(link, seconds)}\n" for case in cases)
            batch.flush()
            rows = run_pair([str(program), "-p", str(PORT), "-b", batch.name, "-f", "-v"], os.environ | SETTINGS[link])
        return list(map(Case.nanoseconds, cases, rows)) if len(rows) == len(cases) else None

    return run
