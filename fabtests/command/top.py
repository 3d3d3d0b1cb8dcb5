"""`weft top`. fabtests/api/top.c has what it shows of each link and wait."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from collections.abc import Iterator
from pathlib import Path

from user import HOSTILE, PATIENCE, WEFT, Outcome, Running, eventually, read_until, start, weft, workers_of

ADDING = ["bench", "--link", "tcp", "--test", "fetch-add", "--time", "60"]
# Of include/common/snapshot.h.
MAGIC = 0x706F7477
HEADER = 16


def top(*pids: int, json: bool = True) -> Outcome:
    return weft("top", "--interval", "0.5", *["--json"] * json, *map(str, pids))


@contextlib.contextmanager
def job(**settings: str) -> Iterator[list[int]]:
    """Two busy processes."""
    with start(*ADDING, **settings) as running:
        running.await_heading()
        pids = workers_of(running.process.pid)
        eventually(lambda: all(snapshot_of(pid).stat().st_size for pid in pids))
        yield pids


@contextlib.contextmanager
def stopped_job() -> Iterator[list[int]]:
    """It leaves the CPUs to the other tests."""
    with job() as pids:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield pids


@contextlib.contextmanager
def holder_of(contents: bytes) -> Iterator[int]:
    with open(os.memfd_create("weft-top"), "wb", buffering=0) as file:
        file.write(contents)
        process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])
    with process:
        yield process.pid


def snapshot_of(pid: int) -> Path:
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "weft-top" in os.readlink(link):
                return link
    raise AssertionError("it has no snapshot")


def sealed(body: bytes) -> bytes:
    total = MAGIC
    for index, (word,) in enumerate(struct.iter_unpack("Q", body)):
        total = (total + word + HEADER + 8 * index) * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 32
    return struct.pack("IIQ", MAGIC, 1, total) + body


def test_rates_are_those_of_a_running_job_and_0_once_it_is_stopped(_: Path) -> None:
    def rates(pid: int) -> list[float]:
        (domain,) = top(pid).ends(0).json["domains"]
        (link,) = domain["links"]
        assert link["link"] == "tcp" and link["rail"] is None
        paths = {path["path"]: path["operations_per_second"] for path in domain["atomics"]}
        assert not paths["nic"] and paths["message"] <= 2 * link["operations_per_second"] + 1000
        return [link["operations_per_second"], link["sent_per_second"], link["received_per_second"], paths["message"]]

    with job(PMI_RANK="5", SLURM_PROCID="0") as pids:
        eventually(lambda: all(rates(pids[0])))
        assert {domain["pid"] for domain in top().json["domains"]} >= set(pids)
        os.kill(pids[0], signal.SIGSTOP)
        eventually(lambda: not any(rates(pids[0])))
        assert re.search(rf"^ *{pids[0]} +5 +weft +lo +stopped +tcp ", top(*pids, json=False).ends(0).out, re.MULTILINE)


def test_whom_the_kernel_keeps_from_a_process_sees_nothing_of_it(_: Path) -> None:
    with stopped_job() as pids:
        assert snapshot_of(pids[0]).stat().st_mode & 0o777 == 0o600
        outside = ["unshare", "--user", str(WEFT)]
        report = Running("top", "--json", program=outside).finish().ends(0).json
        assert report["domains"] == report["waits"] == report["unreadable"] == []
        Running("top", str(pids[0]), program=outside).finish().ends(3, "no process of this user")


def test_a_snapshot_is_not_trusted(_: Path) -> None:
    with job() as pids:
        size = snapshot_of(pids[0]).stat().st_size - HEADER
    whole = sealed(bytes(size))
    for contents, reason in [
        (whole[:-1], "damaged"),
        (whole[:-1] + b"x", "damaged"),
        (b"x", "damaged"),
        (struct.pack("II", MAGIC, 2), "another version"),
    ]:
        with holder_of(contents) as pid:
            assert reason in top(pid).ends(1).json["unreadable"][0]["reason"]
    # Each count is too large, and no text ends.
    for filling in [b"\xff", HOSTILE.encode()]:
        with holder_of(sealed(struct.pack("QQ", 1, 1) + (filling * size)[: size - 16])) as pid:
            assert len(top(pid).ends(0).json["waits"]) == 16
            assert r"\x" in top(pid, json=False).ends(0).out


def test_a_terminal_is_refreshed_and_never_overfilled(_: Path) -> None:
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 9, 40, 0, 0))
    with stopped_job() as pids:
        command = [str(WEFT), "top", "--interval", "0.5", *map(str, pids)]
        process = subprocess.Popen(command, stdout=slave, env=os.environ | {"TERM": "xterm"})
        seen = read_until(master, rb"(?s)\x1b\[J.*\x1b\[J").decode()
        process.terminate()
        assert process.wait(PATIENCE) == -signal.SIGTERM
    os.close(master)
    os.close(slave)
    for screen in seen.split("\x1b[J")[:2]:
        lines = screen.removeprefix("\x1b[H").split("\x1b[K\r\n")
        assert lines[0].startswith("2 processes") and 3 < len(lines) <= 9 and max(map(len, lines)) < 40


def test_a_killed_job_leaves_its_counters_and_nothing_else(folder: Path) -> None:
    file = folder / "job"
    with job(FI_WEFT_STATS=str(file)) as pids:
        eventually(lambda: file.exists() and re.search('"atomic_message":[1-9]', file.read_text()))
        eventually(lambda: file.read_text().count("\n") == 2)
    eventually(lambda: top(pids[0]).status == top(pids[1]).status == 3)
    report = weft("stats", "--json", file).ends(0).json
    assert report["domains"] == report["totals"]["unfinished"] == 2 and report["totals"]["atomic_message"] > 0
    assert "2 of them did not close" in weft("stats", file).ends(0).out
    assert list(folder.iterdir()) == [file]
