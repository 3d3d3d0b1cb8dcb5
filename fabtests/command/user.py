"""Driving the weft command as its user does."""

import contextlib
import json
import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

BUILD = Path(os.environ["WEFT_TEST_BUILD"])
WEFT = BUILD / "util/weft"
PLUGIN = BUILD / "prov/.libs/libweft-fi.so"
# Only a hang takes this long.
PATIENCE = 120
QUICK = ["--time", "1ms", "--window", "4"]
ENDLESS = ["bench", "--test", "msg", "--size", "8", "--time", "60"]
# An escape sequence, its one-character form, and a turn of direction.
HOSTILE = 'a\x1b[31m"\\\x9b\u202e\nb'


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ends(self, status: int, *words: str) -> "Outcome":
        assert self.status == status and all(word in self.err for word in words), self
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|Sanitizer|runtime error", self.out + self.err), self
        return self

    @property
    def json(self) -> Any:
        return json.loads(self.out)

    def findings(self, topic: str) -> list[Any]:
        everything = self.json["findings"]
        assert all(found["remedy"] for found in everything if found["level"] in ("warning", "failure")), self
        return [found for found in everything if found["topic"] == topic]

    def finds(self, level: str, topic: str, *words: str) -> Any:
        for found in self.findings(topic):
            if found["level"] == level and all(word in f"{found['message']} {found['remedy']}" for word in words):
                return found
        raise AssertionError(f"no {level} on {topic} with {words}: {self.out}")


class Running:
    def __init__(self, *arguments: str | Path, program: Sequence[str | Path] = (WEFT,), **settings: str) -> None:
        self.said = b""
        self.process = subprocess.Popen(
            [*program, *arguments],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def port(self) -> int:
        """Waits until it listens."""
        assert self.process.stderr
        self.said += read_until(self.process.stderr.fileno(), rb"listening.*:\d+\n")
        return int(re.findall(rb"listening.*:(\d+)\n", self.said)[0])

    def await_heading(self) -> None:
        assert self.process.stdout
        read_until(self.process.stdout.fileno(), b"latency")

    def finish(self) -> Outcome:
        with self:
            out, err = self.process.communicate(timeout=PATIENCE)
        return Outcome(self.process.returncode, out.decode(), (self.said + err).decode())


def weft(*arguments: str | Path, **settings: str) -> Outcome:
    return Running(*arguments, program=(WEFT,), **settings).finish()


def start(*arguments: str | Path, **settings: str) -> Running:
    return Running(*arguments, program=(WEFT,), **settings)


def spoiling(what: str) -> dict[str, str]:
    return {
        "LD_PRELOAD": os.environ["WEFT_TEST_SPOILER"],
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "WEFT_TEST_SPOIL": what,
    }


def read_until(descriptor: int, pattern: bytes) -> bytes:
    seen = b""
    while not re.search(pattern, seen):
        assert select.select([descriptor], [], [], PATIENCE)[0], seen
        more = os.read(descriptor, 4096)
        assert more, seen
        seen += more
    return seen


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def workers_of(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def has_ended(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


class Host:
    """A network and a name of its own, which last as long as a process that holds them."""

    def __init__(self, holder: int) -> None:
        self.holder = holder
        self.enter = ["nsenter", "--target", str(holder), "--net", "--uts"]

    def ip(self, *commands: str) -> None:
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def start(self, *arguments: str, **settings: str) -> Running:
        return Running(*arguments, program=[*self.enter, WEFT], **settings)


@contextlib.contextmanager
def host(name: str) -> Iterator[Host]:
    command = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name} && echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        yield Host(holder.pid)


@contextlib.contextmanager
def two_hosts(east_mtu: int = 1500, west_mtu: int = 1500, switch_mtu: int = 9000) -> Iterator[tuple[Host, Host]]:
    """east, at 10.9.0.1, and west, at 10.9.0.2, on one switch."""
    with host("east") as east, host("west") as west, host("switch") as switch:
        switch.ip("link add name fabric up type bridge")
        for number, (end, mtu) in enumerate([(east, east_mtu), (west, west_mtu)], 1):
            switch.ip(
                f"link add name port{number} mtu {switch_mtu} type veth peer name eth0 mtu {mtu} netns {end.holder}",
                f"link set port{number} master fabric up",
            )
            end.ip(
                "link set lo up",
                f"address add 10.9.0.{number}/24 dev eth0",
                "link set eth0 up",
                "route add default dev eth0",
            )
        yield east, west
