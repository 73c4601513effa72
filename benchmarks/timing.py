"""How contestants are timed, and how the results are printed."""

import platform
import re
import statistics
import sys
import time
from pathlib import Path

from dusknet.engines.native.instruction_sets import host

SHARED = Path(__file__).resolve().parents[2] / "shared"


def find_cfg(name):
    """A path, or the name of a cfg in ../shared."""
    found = Path(name) if name.endswith(".cfg") else next(SHARED.glob(f"*/{name}.cfg"), None)
    return found or sys.exit(f"{name}: no such cfg in {SHARED}; give the path of one")


def seconds_for(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def take_turns(runs, rounds=5, seconds=0.4, measure=seconds_for):
    """Milliseconds a call. Contestants alternate, and each gets the median of its best round."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(0.15)  # the last contestant's threads stop spinning
            times, end = [], time.perf_counter() + seconds
            while time.perf_counter() < end or len(times) < 2:
                times.append(measure(run))
            best[name] = min(best[name], 1e3 * statistics.median_low(times))
    return best


def machine(threads):
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.processor()} ({host().cpu}, {host().isa}), {threads} threads"


def print_table(headings, rows):
    for row in (headings, ["---", *["--:"] * (len(headings) - 1)], *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def ms(value):
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"
