"""A row of the speed table, and the ways in which rows are timed."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

# The command's own peak. A child's `ru_maxrss` would start from this process's.
_COMMAND = """
import atexit, sys
peak = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
from vild.cli.main import main
main()
"""


@dataclass(frozen=True)
class Row:
    path: str
    peer: str
    figure: float | None  # None where it cannot run on this machine
    target: float | None = None
    unit: str = "x"
    lower_is_better: bool = False
    detail: str = ""

    def __str__(self) -> str:
        figure = "not run" if self.figure is None else f"{self.figure:,.{2 - (self.unit != 'x')}f}{self.unit}"
        target = "" if self.target is None else f"{'≤ ' * self.lower_is_better}{self.target:,g}{self.unit}"
        if self.figure is not None and self.target is not None:
            met = self.figure <= self.target if self.lower_is_better else self.figure >= self.target
            target += "" if met else ", **missed**"
        return f"| {self.path} | {self.peer} | {figure} | {target} | {self.detail} |"


HEADER = "| Path | Against | Figure | Target | From |\n|---|---|---|---|---|"


def faster(path: str, peer: str, own: float, theirs: float, target: float | None, unit: str) -> Row:
    """From two rates."""
    return Row(path, peer, own / theirs, target, detail=f"{own:,.3g} and {theirs:,.3g} {unit}")


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def in_turn(works: Sequence[Callable[..., object]], items: Sequence[object]) -> list[float]:
    """Each one's median seconds for an item, the first being warm-up. By turns, as machines drift."""
    times = [[seconds(work, item) for work in works] for item in items]
    return [median(own) for own in zip(*times[1:], strict=True)]


@dataclass(frozen=True)
class Ran:
    seconds: float
    peak_gb: float
    stdout: str


def vild(*arguments: object, **options: object) -> Ran:
    """The command, in a new process."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stderr)
    return Ran(time.perf_counter() - started, int(done.stderr.split()[-1]) * 1024 / 1e9, done.stdout)
