"""Running contenders in turn, round after round, with the distance between the cores beside each run."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from setups import Setup

LINE_SECONDS = 0.002
# Returns nanoseconds, one figure for each case, or None if it cannot do this.
Contender = Callable[[], list[float] | None]


@dataclass(frozen=True, order=True)
class Sample:
    nanoseconds: float
    line: float  # what a cache line took to cross, around that run


# For each contender that got every round right: for each case, a sample from each round.
Results = dict[str, list[list[Sample]]]


@dataclass
class Track:
    programs: Path
    rounds: int
    seconds: float
    alone: bool
    in_vm: bool

    def program(self, arguments: list[str], settings: dict[str, str], share: float = 1) -> Contender:
        """One that runs for that share of the time on each case. Only weft and the floor must not fail."""

        def run() -> list[float] | None:
            command = [str(self.programs / arguments[0]), *arguments[1:]]
            environment = settings | {"RIG_SECONDS": str(self.seconds * share)}
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if not done.returncode:
                return [float(figure) for figure in done.stdout.split()]
            if arguments[0] == "floor" or settings["FI_PROVIDER"] == "weft":
                sys.exit(f"bench: {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
            return None

        return run

    def providers(self, setup: Setup, arguments: list[str], share: float = 1, **more: str) -> dict[str, Contender]:
        names = ["weft"] if self.alone else setup.providers
        return {name: self.program(arguments, setup.environment(name) | more, share) for name in names}

    def floor(self, arguments: list[str], share: float = 1) -> Contender:
        return self.program(["floor", *arguments], dict(os.environ), share)

    def line(self) -> float:
        figures = None if self.in_vm else self.floor(["line"], LINE_SECONDS / self.seconds)()
        return figures[0] if figures else 0

    def race(self, contenders: dict[str, Contender]) -> Results:
        runs: dict[str, list[list[Sample]]] = {name: [] for name in contenders}
        line = self.line()
        for _ in range(self.rounds):
            for name in list(runs):
                figures = contenders[name]()
                before, line = line, self.line()
                if figures is None:
                    del runs[name]
                else:
                    runs[name].append([Sample(figure, (before + line) / 2) for figure in figures])
        return {name: [list(case) for case in zip(*rounds, strict=True)] for name, rounds in runs.items()}
