"""Print the rival's time over ours, for every interface and condition. Bold misses its target."""

import argparse
import contextlib
import copy
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from benchmarks.harness import Race, keep_heap
from benchmarks.sweep import functions, recommenders, transforms
from benchmarks.sweep.conditions import CONDITIONS, Condition
from benchmarks.sweep.layers import LAYERS

FUNCTIONS = functions.FUNCTIONS | transforms.TRANSFORMS | recommenders.RECOMMENDERS
_SECONDS = 0.05  # of further calls for each side, after the first one or two
_SLOW = 3.0  # seconds; a rival that takes longer is not repeated


class Cell(NamedTuple):
    rival: str
    ours: float
    theirs: float
    target: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        text = f"{self.ratio:.{1 + (self.ratio < 0.1)}f}"
        return text if self.ratio >= self.target else f"**{text}**"


def measure(build: Callable, argument: object, pause: float = 0) -> Cell | None:
    """Check one call of each side, then time more. NumPy's threads need a `pause` to go idle."""
    torch.manual_seed(0)
    race: Race | None = build(argument)
    if race is None:
        return None
    ((rival, (_, target)),) = race.rivals.items()
    results, seconds = [], []
    for work in race.contestants.values():
        start = time.perf_counter()
        result = work()
        times = [time.perf_counter() - start]
        results.append(copy.deepcopy(result))
        if times[0] < _SLOW or work is race.ours:  # Our first two calls may compile kernels.
            is_long = times[0] > 0.3 and work is not race.ours
            times = timeit.repeat(work, number=1, repeat=1 if is_long else 2)
            times += timeit.repeat(work, number=1, repeat=min(int(_SECONDS / min(times)), 40))
        seconds.append(statistics.median_low(times))
        time.sleep(pause)
    race.agree(*results)
    return Cell(rival, *seconds, target)


@contextlib.contextmanager
def under(condition: Condition) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if condition.threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(condition.threads)
        if condition.busy:
            other = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(other.kill)
        yield


def print_row(*cells: object, is_header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if is_header:
        print("| --- " * len(cells) + "|")


def print_details(name: str, cells: dict[object, Cell | None]) -> None:
    for key, cell in cells.items():
        if cell:
            times = f"{1e3 * cell.theirs:.2f} ms / {1e3 * cell.ours:.2f} ms"
            print(f"    {name}, {key}: {times} = {cell}", flush=True)


def sweep_layers(names: list[str], conditions: list[Condition], detailed: bool) -> None:
    print_row("layer", "median", "on target", "worst", "worst from 10,000 nodes", is_header=True)
    for name in names:
        cells = {}
        for condition in conditions:
            with under(condition):
                if cell := measure(LAYERS[name], condition):
                    cells[condition] = cell
        if not cells:
            continue
        ranked = sorted(cells, key=lambda condition: cells[condition].ratio)
        large = [condition for condition in ranked if condition.nodes >= 10_000]
        worst = (f"{cells[some[0]]} ({some[0]})" if some else "" for some in (ranked, large))
        median = statistics.median(cell.ratio for cell in cells.values())
        hits = sum(cell.ratio >= cell.target for cell in cells.values())
        print_row(name, f"{median:.1f}", f"{hits} of {len(cells)}", *worst)
        if detailed:
            print_details(name, cells)


def sweep_functions(names: list[str], sizes: list[int], detailed: bool) -> None:
    print_row("interface", "rival", *(f"{size:,} nodes" for size in sizes), is_header=True)
    for name in names:
        cells = {size: measure(FUNCTIONS[name], size, pause=0.1) for size in sizes}
        rival = next((cell.rival for cell in cells.values() if cell), "")
        print_row(name, rival, *(cell or "" for cell in cells.values()))
        if detailed:
            print_details(name, cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="how some interfaces' names start; by default all")
    parser.add_argument("--only", nargs="+", default=[""], help="words in a layer's condition")
    parser.add_argument("--sizes", nargs="+", type=int, default=[30, 5000, 100_000], help="nodes")
    parser.add_argument("--ms", action="store_true", help="also list each cell's milliseconds")
    args = parser.parse_args()
    keep_heap()
    torch.ones(1 << 29)  # Fault in 2 GB now, or the first rivals would pay for it.
    prefixes = tuple(args.names or [""])
    if names := [name for name in LAYERS if name.startswith(prefixes)]:
        chosen = [c for c in CONDITIONS if any(word in str(c) for word in args.only)]
        sweep_layers(names, chosen, args.ms)
        print()
    if names := [name for name in FUNCTIONS if name.startswith(prefixes)]:
        sweep_functions(names, args.sizes, args.ms)
