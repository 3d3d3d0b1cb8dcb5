"""Counts what an operation asks of the NIC and the CPU, in weft, verbs;ofi_rxm and UCX, and prices it by a model."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from plot import size_text
from setups import ROOT, SETUPS

SOURCES = Path(__file__).with_name("ledger")
KIB, MIB = 1 << 10, 1 << 20
# Each lies just past a size at which one of the libraries changes its protocol.
SEND_SIZES = [8, 256, 2 * KIB, *(kib * KIB for kib in [9, 17, 33, 65, 129, 257]), MIB, 4 * MIB]
RMA_SIZES = [8, 256, *(kib * KIB for kib in [9, 33, 65, 257]), MIB, 4 * MIB]
SENDERS = 7
GATHERS = [(8, 64), (9 * KIB, 64), (65 * KIB, 8)]  # the size, and the messages of each sender
# Without these UCX would look for GPUs, and would copy with an instruction that the meter does not see.
UCX_SETTINGS = {"UCX_TLS": "rc_verbs,ud_verbs:aux", "UCX_MODULES": "ib", "UCX_BUILTIN_MEMCPY_MIN": "inf"}
QUICK = r"^(send|delivered|read|fetch-add) (8 B (alone|stream)|65 KiB alone)"
SHOWN = (
    r"^(send|write|read|fetch-add) 8 B alone|^(send|delivered) 8 B stream|^send (9|65) KiB alone$"
    r"|^send 1 MiB (alone|stream$)|^read 1 MiB alone$|^gather 9|^cases"
)
MARGIN = 1.02

# The model of a 200 Gb/s NIC and its host, in nanoseconds.
TRIP = 900.0
WIRE_BYTE = 1 / 25
PACKET_HEADERS = 80  # bytes
REQUEST = 10.0
DOORBELL = 50.0
INSTRUCTION = 0.15
COPIED_BYTE = 1 / 12
REGISTRATION = 16_000.0
REGISTERED_BYTE = 0.06
REFUSAL = 10_000.0
MODEL = (
    f"The model: {TRIP / 1000:g} µs a one-way trip, {1 / WIRE_BYTE:g} GB/s with {PACKET_HEADERS} bytes more a packet, "
    f"{REQUEST:g} ns a work request, {DOORBELL:g} ns a doorbell,\n{INSTRUCTION:g} ns an instruction, "
    f"{1 / COPIED_BYTE:g} GB/s for a copy, {REGISTRATION / 1000:g} µs and {REGISTERED_BYTE:g} ns a byte for a "
    f"registration, and {REFUSAL / 1000:g} µs a refusal.\n"
)


class Counts(NamedTuple):
    """Of one side, for one operation. meter.h has the same list."""

    registrations: float
    registered: float
    copied: float
    requests: float
    doorbells: float
    sent: float
    fetched: float
    longest: float
    polled: float
    instructions: float
    trips: float
    packets: float
    refused: float


@dataclass(frozen=True)
class Case:
    operation: str
    size: int
    count: int = 1
    fresh: bool = False
    senders: int = 1

    def __str__(self) -> str:
        if self.senders > 1:
            return f"gather {size_text(self.size)}"
        pattern = "stream" if self.count > 1 else "alone"
        return f"{self.operation} {size_text(self.size)} {pattern}" + self.fresh * " fresh"

    @property
    def argument(self) -> str:
        return f"{self.operation},{self.size},{self.count},{self.fresh:d}"


def all_cases() -> list[Case]:
    sizes = {"send": SEND_SIZES, "write": [8, 9 * KIB], "delivered": RMA_SIZES, "read": RMA_SIZES}
    cases = [
        Case(operation, size, count, fresh)
        for operation, its_sizes in (sizes | {"fetch-add": [8], "compare-swap": [8]}).items()
        for size in its_sizes
        for count in [1, max(2, min(64, 2 * MIB // size))]
        for fresh in ([False, True] if size > 8 * KIB and operation != "write" else [False])
        if not fresh or count * size <= 4 * MIB
    ]
    return cases + [Case("send", size, count, False, SENDERS) for size, count in GATHERS]


def modelled_time(case: Case, initiator: Counts, target: Counts) -> float:
    """Two CPUs and the wire form a pipeline. A stream goes at the pace of its slowest stage.

    A lone operation takes its trips, the first piece of every stage, and the other pieces of the slowest.
    """
    pieces = max(1, case.size / max(initiator.longest, target.longest, 1))

    def cpu(side: Counts, cores: int) -> list[tuple[float, float]]:
        work = side.instructions * INSTRUCTION + side.copied * COPIED_BYTE + side.doorbells * DOORBELL
        pinning = side.registrations * REGISTRATION + side.registered * REGISTERED_BYTE
        return [(work / cores, pieces), (pinning / cores, max(1, side.registrations))]

    def wire(side: Counts, other: Counts) -> float:
        return max((side.sent + other.fetched + side.packets * PACKET_HEADERS) * WIRE_BYTE, side.requests * REQUEST)

    busier_way = max(wire(initiator, target), wire(target, initiator))
    stages = [cpu(initiator, case.senders), [(busier_way, pieces)], cpu(target, 1)]
    waiting = (initiator.trips + target.trips) * TRIP + (initiator.refused + target.refused) * REFUSAL
    if case.count > 1:
        return max(waiting, *(sum(time for time, _ in stage) for stage in stages))
    first = sum(time / parts for stage in stages for time, parts in stage)
    return waiting + first + max(sum(time - time / parts for time, parts in stage) for stage in stages)


def cells(case: Case, initiator: Counts, target: Counts) -> dict[str, float]:
    both = Counts(*map(sum, zip(initiator, target, strict=True)))
    return {
        "registrations": both.registrations,
        "KiB copied": both.copied / KIB,
        "work requests": both.requests,
        "doorbells": both.doorbells,
        "packets": both.packets,
        "round trips": both.trips / 2,
        "refused": both.refused,
        "instructions, initiator": initiator.instructions,
        "instructions, target": target.instructions,
        "model, µs": modelled_time(case, initiator, target) / 1000,
    }


def per_operation(case: Case, rounds: list[list[Counts]]) -> Counts:
    """Given the counts of one side's ranks in each round. The median drops a round that an interrupt fell into."""
    totals = Counts(*(median(sum(rank[i] for rank in ranks) for ranks in rounds) for i in range(len(Counts._fields))))
    shares = Counts(*(total / (case.count * case.senders) for total in totals))
    return shares._replace(longest=totals.longest / len(rounds[0]))


def compile_programs(folder: str, ucx: Path | None) -> None:
    def build(name: str, source: str, *flags: str) -> None:
        command = ["cc", "-O2", "-D_GNU_SOURCE", "-rdynamic", str(SOURCES / source), "meter.o", "-o", name]
        system_libraries = os.environ | {"LD_LIBRARY_PATH": ""}
        subprocess.run([*command, *flags, "-libverbs"], cwd=folder, env=system_libraries, check=True)

    subprocess.run(["cc", "-O2", "-D_GNU_SOURCE", "-c", SOURCES / "meter.c"], cwd=folder, check=True)
    build("selftest", "selftest.c")
    build("fabric", "workload.c", "-lfabric")
    if ucx:
        libraries = [f"{ucx}/lib/libucp.so", f"{ucx}/lib/libucs.so", f"-Wl,-rpath,{ucx}/lib,--allow-shlib-undefined"]
        build("ucx", "workload.c", "-DWITH_UCX", f"-idirafter{ucx}/include", *libraries, "-lfabric")


def command_of(library: str, cases: list[Case]) -> str:
    settings = UCX_SETTINGS if library == "UCX" else SETUPS["rc"].environment(library)
    words = ["env", *(f"{name}={value}" for name, value in settings.items() if name.startswith(("FI_", "UCX_")))]
    words += ["./ucx" if library == "UCX" else "./fabric", str(cases[0].senders + 1)]
    return f"echo {shlex.quote('library ' + library)}; " + shlex.join(words + [case.argument for case in cases])


def count(cases: list[Case], libraries: list[str], ucx: Path | None) -> dict[Case, dict[str, dict[str, float]]]:
    groups = [group for senders in [1, SENDERS] if (group := [case for case in cases if case.senders == senders])]
    script = "\n".join(["./selftest", *(command_of(library, group) for library in libraries for group in groups)])
    with tempfile.TemporaryDirectory() as folder:
        compile_programs(folder, ucx if "UCX" in libraries else None)
        # As for most users, Linux then hides page frames.
        unprivileged = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
        vm = [str(ROOT / "fabtests/lab/rxe-vm"), *unprivileged, "bash", "-ec", script]
        settings = os.environ | {"RXE_VM_ICOUNT": "1"}
        run = subprocess.run(vm, cwd=folder, env=settings, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode:
        sys.exit("ledger: a program failed:\n" + re.sub(r"(?m)^(counts \S+ \S+) .*", r"\1", run.stdout)[-2000:])

    by_name = {(str(case.senders + 1), case.argument): case for case in cases}
    rounds: dict[tuple[Case, str], list[list[Counts]]] = defaultdict(list)
    for kind, *words in (line.split() for line in run.stdout.splitlines() if line):
        if kind == "library":
            library = words[0]
        elif kind == "counts":
            ranks = [Counts(*map(int, rank.split(","))) for rank in words[2:]]
            rounds[by_name[words[0], words[1]], library].append(ranks)
        else:
            print(f"{library}:", kind, *words, file=sys.stderr)

    def cells_of(case: Case, library: str) -> dict[str, float]:
        initiator = per_operation(case, [ranks[1:] for ranks in rounds[case, library]])
        return cells(case, initiator, per_operation(case, [ranks[:1] for ranks in rounds[case, library]]))

    return {case: {library: cells_of(case, library) for library in libraries} for case in cases}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"


def is_above(figures: list[float]) -> bool:
    """Whether weft's, which is the first, is above the better peer's."""
    return len(figures) > 1 and figures[0] > MARGIN * min(figures[1:])


def cell_text(figures: list[float]) -> str:
    ours, *theirs = map(number, figures)
    if all(text == ours for text in theirs):
        return ours
    return " / ".join([f"**{ours}**" if is_above(figures) else ours, *theirs])


def measure(pattern: str, alone: bool, ucx: Path | None) -> list[list[str]]:
    """The rows of the table, its head first."""
    cases = [case for case in all_cases() if re.search(pattern, str(case))]
    if not cases:
        sys.exit(f"ledger: no case matches {pattern!r}; they have names like {str(all_cases()[7])!r}")
    libraries = ["weft"] if alone else SETUPS["rc"].providers + ["UCX"] * bool(ucx)
    results = count(cases, libraries, ucx)
    columns = list(results[cases[0]]["weft"])
    rows = [[" / ".join(f"`{library}`" for library in libraries), *columns]]
    above = dict.fromkeys(columns, 0)
    for case, by_library in results.items():
        figures = {column: [its[column] for its in by_library.values()] for column in columns}
        rows.append([str(case), *map(cell_text, figures.values())])
        above = {column: above[column] + is_above(figures[column]) for column in columns}
    if not alone:
        rows.append([f"cases of all {len(cases)} in which weft is above", *map(str, above.values())])
    return rows
