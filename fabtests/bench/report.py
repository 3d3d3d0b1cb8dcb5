"""Measures each part of the benchmark and writes its tables. fabtests/bench/run starts this, and has the help."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import ledger
import mpi
import plot
import ucx
from rounds import Contender, Results, Sample, Track
from setups import ROOT, SETUPS, Setup

TESTS = {
    "tag_lat": "tagged message, one way",
    "tag_rate": "tagged messages in a stream, each",
    "tag_1m": "tagged message of 1 MiB",
    "write_lat": "write, delivered",
    "read_lat": "read",
    "write_1m": "write of 1 MiB",
    "read_1m": "read of 1 MiB",
    "fadd_lat": "fetch-add",
    "fadd_rate": "fetch-adds in a stream, each",
    "cswap_lat": "compare-swap",
    "fadd_self": "fetch-add on oneself",
    "sum_64k": "sum of 64 KiB of doubles",
}
MODES = {
    "RIG_UNREGISTERED": ("unregistered buffers", ["tag_lat", "tag_1m", "fadd_lat"]),
    "RIG_THREAD_SAFE": ("`FI_THREAD_SAFE`", ["tag_lat", "tag_rate", "fadd_lat"]),
    "RIG_AUTO_PROGRESS": ("`FI_PROGRESS_AUTO`", ["tag_lat", "tag_rate", "fadd_lat"]),
}
NARROW_FLOATS = ["float16", "bfloat16", "e4m3", "e5m2"]
SOCKET_FLOORS = {"tag_lat": ["single", "8"], "tag_rate": ["stream", "8"], "tag_1m": ["stream", str(1 << 20)]}
SIZES = [8, 64, 256, *(1 << bits for bits in range(10, 17)), 1 << 18, 1 << 20]
PATTERNS = {"single": "single", "stream": "stream", "both": "both ways"}
SWEEP_SHARE = 0.15
SLOWER = 1.1
HOST_LINKS = ["shm", "tcp"]
PLOT = "performance.svg"
NOTHING = ""


def duration(nanoseconds: float) -> str:
    for unit, scale in [("ms", 1e6), ("µs", 1e3), ("ns", 1)]:
        if nanoseconds >= 0.9995 * scale or scale == 1:
            break
    return f"{nanoseconds / scale:.3g} {unit}"


def table(rows: list[list[str]]) -> str:
    """The first row is the head. Columns with nothing in them are left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines = ["| " + " | ".join(row) + " |" for row in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]]) + "\n"


def best_of(results: Results, names: list[str]) -> Sample | None:
    return min((min(results[name][0]) for name in names if name in results), default=None)


def best(results: Results, name: str) -> str:
    sample = best_of(results, [name])
    return duration(sample.nanoseconds) if sample else NOTHING


def ratio(results: Results, setup: Setup) -> str:
    peer = best_of(results, setup.peers)
    if not peer:
        return NOTHING
    share = min(results["weft"][0]).nanoseconds / peer.nanoseconds
    return f"{share:.2f}" if share >= 0.01 else f"{share:.3f}"


def paired_share(results: Results, peers: list[str], case: int) -> float:
    """The median of the rounds' own ratios, since the cores seldom move within a round."""
    rounds = zip(*(results[name][case] for name in ["weft", *peers]), strict=True)
    return float(median(ours.nanoseconds / min(theirs).nanoseconds for ours, *theirs in rounds))


def marked(share: float) -> str:
    return f"**{share:.2f}**" if round(share, 2) > SLOWER else f"{share:.2f}"


def paired_ratio(results: Results, setup: Setup, case: int) -> str:
    """Alone, weft's time."""
    peers = [name for name in setup.peers if name in results]
    return marked(paired_share(results, peers, case)) if peers else duration(min(results["weft"][case]).nanoseconds)


@dataclass
class Bench:
    track: Track
    perftest: Path | None
    mpi_prefixes: list[Path]
    folder: Path
    cases: str

    def ucx(self, link: str, cases: list[ucx.Case], share: float = 1) -> dict[str, Contender]:
        if not self.perftest or link not in ucx.SETTINGS:
            return {}
        return {"UCX": ucx.contender(self.perftest, link, cases, self.track.seconds * share)}

    def yardstick(self, link: str) -> str:
        setup = SETUPS[link]
        peers = [f"`{name}`" for name in setup.peers]
        rows = [[f"best of {self.track.rounds}", "weft", *peers, "ratio", "UCX", "sockets", "line, ns"]]
        for test, title in TESTS.items():
            if link == "mapped" and test.startswith("tag"):
                continue
            contenders = self.track.providers(setup, ["yardstick", test])
            if test in ucx.COUNTERPARTS:
                contenders |= self.ucx(link, [ucx.COUNTERPARTS[test]])
            if link == "tcp" and test in SOCKET_FLOORS:
                contenders["floor"] = self.track.floor(SOCKET_FLOORS[test])
            results = self.track.race(contenders)
            winners = [best_of(results, ["weft"]), best_of(results, setup.peers), best_of(results, ["UCX"])]
            lines = NOTHING if setup.needs_vm else ", ".join(f"{sample.line:.0f}" for sample in winners if sample)
            times = [best(results, name) for name in setup.providers]
            rows.append([title, *times, ratio(results, setup), best(results, "UCX"), best(results, "floor"), lines])
        return table(rows)

    def sweep(self, link: str, verb: str, pattern: str) -> Results:
        sizes = list(map(str, SIZES))
        contenders = self.track.providers(SETUPS[link], ["yardstick", verb, pattern, *sizes], SWEEP_SHARE)
        if verb == "send" and pattern != "both":
            test, outstanding = ("tag_lat", 1) if pattern == "single" else ("tag_bw", 64)
            contenders |= self.ucx(link, [ucx.Case(test, size, outstanding) for size in SIZES], SWEEP_SHARE)
            if link == "tcp":
                contenders["floor"] = self.track.floor([pattern, *sizes], SWEEP_SHARE)
        return self.track.race(contenders)

    def sizes(self) -> str:
        tables, panels = [], []
        for link in HOST_LINKS:
            rows = [[f"`{link}`, median of {self.track.rounds}", *map(plot.size_text, SIZES)]]
            for verb in ["send", "write", "read"]:
                for pattern, title in PATTERNS.items():
                    results = self.sweep(link, verb, pattern)
                    ratios = [paired_ratio(results, SETUPS[link], case) for case in range(len(SIZES))]
                    rows.append([f"{verb}, {title}", *ratios])
                    if verb == "send" and pattern != "both":
                        panels.append(panel(link, pattern, results))
            tables.append(table(rows))
        (self.folder / PLOT).write_text(plot.draw(panels, SIZES))
        return "\n".join([f"![Latency and bandwidth of tagged messages by size]({PLOT})\n", *tables])

    def on_each_link(self, title: str, arguments: list[str], share: float = 1, **settings: str) -> list[str]:
        row = [title]
        for link in HOST_LINKS:
            results = self.track.race(self.track.providers(SETUPS[link], arguments, share, **settings))
            row += [best(results, "weft"), ratio(results, SETUPS[link])]
        return row

    def modes(self) -> str:
        heads = [head for link in HOST_LINKS for head in [f"weft on `{link}`", "ratio"]]
        rows = [[f"best of {self.track.rounds}", *heads]]
        for variable, (mode, tests) in MODES.items():
            for test in tests:
                rows.append(self.on_each_link(f"{mode}: {TESTS[test]}", ["yardstick", test], 0.5, **{variable: "1"}))
        rows.append(self.on_each_link("one thread: messages between its two contexts, each", ["threads", "1"]))
        rows.append(self.on_each_link("two such threads at once", ["threads", "2"]))
        rows.append(self.on_each_link("8 peers on one word: fetch-adds, each", ["crowd", "8"], 2))
        return table(rows)

    def floats(self) -> str:
        """No other provider has the narrow floats, so they stand beside weft's own doubles."""
        rows = [[f"sum of 64 KiB, best of {self.track.rounds}", "doubles", *(f"`{name}`" for name in NARROW_FLOATS)]]
        runs = {"doubles": ["sum_64k"]} | {name: ["sum", name] for name in NARROW_FLOATS}
        for link in ["shm", "mapped", "tcp"]:
            contenders = {
                name: self.track.providers(SETUPS[link], ["yardstick", *words], 0.5)["weft"]
                for name, words in runs.items()
            }
            results = self.track.race(contenders)
            rows.append([f"`{link}`", *(best(results, name) for name in runs)])
        return table(rows)

    def mpi(self) -> str:
        columns = [[f"median of {self.track.rounds}", *mpi.TESTS.values(), "geometric mean"]]
        for prefix in self.mpi_prefixes:
            program = mpi.build(prefix, self.folder)
            for link in HOST_LINKS:
                results = mpi.race(self.track, prefix, program, link)
                rivals = [name for name in results if name != "weft"]
                shares = [paired_share(results, rivals, case) for case in range(len(mpi.TESTS))]
                times = [duration(median(sample.nanoseconds for sample in case)) for case in results["weft"]]
                columns.append([f"{mpi.library_in(prefix)}, `{link}`", *times, NOTHING])
                columns.append(["ratio", *map(marked, [*shares, geometric_mean(shares)])])
        return table([list(row) for row in zip(*columns, strict=True)])

    def growth(self) -> str:
        tables = []
        for link in HOST_LINKS:
            settings = SETUPS[link].environment("weft") | {"RIG_SECONDS": str(self.track.seconds)}
            figures = subprocess.check_output([self.track.programs / "growth"], env=settings, text=True)
            tables.append(figures.replace("step", f"step on `{link}`", 1))
        return "\n".join(tables)

    def ledger(self) -> str:
        """Of a whole run, only the chief rows. All are left in a file."""
        prefix = self.perftest.parents[1] if self.perftest else None
        head, *rows = ledger.measure(self.cases, self.track.alone, prefix)
        (self.folder / "ledger-all.md").write_text(table([head, *rows]))
        shown = [row for row in rows if self.cases or re.search(ledger.SHOWN, row[0])]
        return f"{table([head, *shown])}\n{ledger.MODEL}"

    def in_vm(self, link: str) -> str:
        """The emulated CPU is slow to start a program, and needs longer for a steady figure."""
        track = self.track
        if track.in_vm:
            return self.yardstick(link)
        options = [f"--rounds={track.rounds}", f"--seconds={min(5 * track.seconds, 5)}", "--in-vm"]
        options += ["--alone"] if track.alone else []
        command = [sys.executable, __file__, f"--programs={track.programs}", f"--into={self.folder}", *options, link]
        vm = [str(ROOT / "fabtests/lab/rxe-vm")]
        done = subprocess.run(vm + command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            sys.exit(done.stdout)
        return (self.folder / f"{link}.md").read_text()


def panel(link: str, pattern: str, results: Results) -> plot.Panel:
    times = {name: [min(case).nanoseconds for case in cases] for name, cases in results.items()}
    if pattern == "stream":
        rates = {name: [size / time for size, time in zip(SIZES, curve, strict=True)] for name, curve in times.items()}
        return plot.Panel(f"{link}: bandwidth of a stream, GB/s", rates)
    times.setdefault("floor", [min(sample.line for sample in results["weft"][0])] * len(SIZES))
    return plot.Panel(f"{link}: latency, µs", {name: [time / 1000 for time in curve] for name, curve in times.items()})


PARTS: dict[str, Callable[[Bench], str]] = {
    "shm": lambda bench: bench.yardstick("shm"),
    "mapped": lambda bench: bench.yardstick("mapped"),
    "tcp": lambda bench: bench.yardstick("tcp"),
    "sizes": Bench.sizes,
    "modes": Bench.modes,
    "floats": Bench.floats,
    "growth": Bench.growth,
    "mpi": Bench.mpi,
    "rc": lambda bench: bench.in_vm("rc"),
    "ud": lambda bench: bench.in_vm("ud"),
    "instructions": lambda bench: subprocess.check_output([Path(__file__).with_name("instructions")], text=True),
    "ledger": Bench.ledger,
}
HOST_PARTS = ["shm", "mapped", "tcp", "sizes", "modes", "floats"]


def put_in_manual(part: str, figures: str, folder: Path) -> None:
    page = ROOT / "docs/performance.md"
    block = re.compile(rf"(<!-- bench {part} -->\n).*?(<!-- end -->)", re.DOTALL)
    text, count = block.subn(lambda found: f"{found[1]}\n{figures}\n{found[2]}", page.read_text())
    if count != 1:
        sys.exit(f"bench: {page} has no place for the part {part}")
    page.write_text(text)
    if PLOT in figures:
        page.with_name(PLOT).write_text((folder / PLOT).read_text())


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", usage="see fabtests/bench/run --help", allow_abbrev=False)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--into", type=Path, required=True)
    parser.add_argument("--ucx", type=Path)
    parser.add_argument("--mpi", type=Path, action="append", default=[])
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--cases", type=pattern)
    for flag in ["--quick", "--alone", "--manual", "--in-vm"]:
        parser.add_argument(flag, action="store_true")
    options = parser.parse_intermixed_args()
    rounds, seconds = (1, 0.02) if options.quick else (5, 0.1)
    rounds = rounds if options.rounds is None else options.rounds
    seconds = seconds if options.seconds is None else options.seconds
    if rounds < 1 or not 0.001 <= seconds <= 5:
        parser.error("it takes at least one round, of 0.001 to 5 seconds")
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part {unknown[0]!r}; try {' '.join(PARTS)}")

    if "mpi" in options.parts and not options.mpi:
        parser.error("the part mpi needs micromamba and a network namespace, and cannot run alone")

    options.into.mkdir(parents=True, exist_ok=True)
    track = Track(options.programs, rounds, seconds, options.alone, options.in_vm)
    cases = options.cases or (ledger.QUICK if options.quick else "")
    bench = Bench(track, options.ucx, options.mpi, options.into, cases)
    for part in options.parts or HOST_PARTS:
        print(f"## {part}\n", flush=True)
        figures = PARTS[part](bench)
        print(figures, flush=True)
        (options.into / f"{part}.md").write_text(figures)
        if options.manual:
            put_in_manual(part, figures, options.into)
    print(f"The results are in {options.into}")


if __name__ == "__main__":
    main()
