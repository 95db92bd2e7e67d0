"""Print the rival's time over ours, for every interface and condition."""

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Callable

import torch

from benchmarks.harness import Race, keep_heap, median_seconds, median_seconds_apart
from benchmarks.sweep.conditions import CONDITIONS, Condition
from benchmarks.sweep.functions import FUNCTIONS, SIZES
from benchmarks.sweep.layers import LAYERS


def cell(
    build: Callable[[], Race | None], show_ms: bool, measure: Callable = median_seconds
) -> str:
    torch.manual_seed(0)
    if (race := build()) is None:
        return ""
    race.rounds = 1  # The first rounds check the results, and show how many more fit a second.
    ours, theirs = median_seconds(race).values()
    if ours + theirs < 2:
        race.rounds, race.agree = min(max(int(0.7 / (ours + theirs)), 3), 200), lambda *_: None
        ours, theirs = measure(race).values()
    ((_, target),) = race.rivals.values()
    text = f"{theirs / ours:.{1 + (theirs < 0.1 * ours)}f}" + (
        f" ({1e3 * ours:.2f})" if show_ms else ""
    )
    if theirs / ours >= target:
        return text
    dense = dense_seconds(race.ours) if target > 1 else 0
    return f"**{text}**" + (f" of {theirs / dense:.1f}" if ours / 3 < dense < ours else "")


def dense_seconds(work: Callable) -> float:
    """Return the time that some work spends in dense products."""
    with torch.profiler.profile() as profile:
        work()
    names = "_Matmul", "_MatmulBackward", "aten::mm", "aten::bmm"
    return sum(e.self_cpu_time_total for e in profile.events() if e.name in names) / 1e6


@contextlib.contextmanager
def under(condition: Condition):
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="how some interfaces' names start; by default all")
    parser.add_argument("--only", nargs="+", help="words that a layer's condition must have")
    parser.add_argument("--ms", action="store_true", help="add our milliseconds")
    args = parser.parse_args()
    keep_heap()
    prefixes = tuple(args.names or [""])
    if layers := {name: race for name, race in LAYERS.items() if name.startswith(prefixes)}:
        print_row("condition", *layers, is_header=True)
        for condition in CONDITIONS:
            if not args.only or any(word in str(condition) for word in args.only):
                with under(condition):
                    cells = [cell(lambda r=r, c=condition: r(c), args.ms) for r in layers.values()]
                print_row(condition, *cells)
    if functions := {name: race for name, race in FUNCTIONS.items() if name.startswith(prefixes)}:
        print()
        print_row("interface", "rival", *(f"{size:,} nodes" for size in SIZES), is_header=True)
        for name, race in functions.items():
            cells = [
                cell(lambda r=race, n=size: r(n), args.ms, median_seconds_apart) for size in SIZES
            ]
            print_row(name, *race(SIZES[0]).rivals, *cells)
