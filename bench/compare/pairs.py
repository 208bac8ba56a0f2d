"""Compares two versions of memctl that have serve.go.txt, row by row: pairs.py OLD NEW SECONDS REGEXP.

A shared host's speed halves for moments, and two processes of one version differ by several percent. So the
versions stay open and take turns at each row, in several pairs of processes. Each later round has new
processes, and only the rows that are still in doubt. Each pair's ratio goes to stderr, and each row's geometric
mean to stdout. The exit status is 1 if a row is over 5% slower.
"""

import math
import os
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

BOUND = math.log(1.05)
PAIRS = 4
TURN_SECONDS = 0.5  # that a pair spends on a row, or else one measurement each

# Left to choose, a process that opens beside the others can find the GPU slow and take the small scale.
SCALE = "small" if os.environ.get("MEMCTL_BACKEND") == "sim" else "full"


class Version:
    def __init__(self, program: str, stack: ExitStack) -> None:
        command = [program, "bench", "--scale", SCALE]
        process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        assert process.stdin and process.stdout
        self.questions, self.answers = process.stdin, process.stdout

    def warm(self, rows: list[str]) -> None:
        """Waits until the device is open, and has it pin what a first transfer would."""
        if "ready\n" not in self.answers:
            sys.exit("memctl ended before it was ready")
        for row in rows:
            if row.endswith(("-16MiB", "up-1GiB")):
                self.cost(row)

    def cost(self, row: str) -> float:
        print(row, file=self.questions, flush=True)
        answer = self.answers.readline()
        if answer.split()[1:2] != ["pass"]:
            sys.exit(f"{row}: {answer or 'memctl ended'}")
        return float(answer.split()[0])


def take_turns(old: Version, new: Version, row: str, first: int) -> float:
    """Returns the median logarithm of the new version's cost over the old one's."""
    logs: list[float] = []
    start = time.monotonic()
    while not logs or time.monotonic() - start < TURN_SECONDS:
        costs = {v: v.cost(row) for v in ((old, new) if (first + len(logs)) % 2 else (new, old))}
        logs.append(math.log(max(costs[new], 1e-12) / max(costs[old], 1e-12)))
    return statistics.median(logs)


def estimate(logs: list[float]) -> tuple[float, float]:
    return statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))


def in_doubt(logs: list[float]) -> bool:
    mean, error = estimate(logs)
    return abs(mean - BOUND) < 2 * error


def main(old: str, new: str, seconds: str, pattern: str) -> int:
    names = subprocess.run([old, "bench", "--list"], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    logs: dict[str, list[float]] = {name: [] for name in names if re.search(pattern, name)}
    rows, end = list(logs), time.monotonic() + float(seconds)
    while rows:
        with ExitStack() as stack, ThreadPoolExecutor(2 * PAIRS) as pool:
            pairs = [(Version(old, stack), Version(new, stack)) for _ in range(PAIRS)]
            for warming in [pool.submit(v.warm, rows) for pair in pairs for v in pair]:
                warming.result()
            for row in rows:
                if not logs[row] or time.monotonic() < end:
                    logs[row] += [take_turns(a, b, row, i) for i, (a, b) in enumerate(pairs)]
                    print(row, *(f"{math.exp(x):.3f}" for x in logs[row][-PAIRS:]), file=sys.stderr)
        rows = [row for row in rows if in_doubt(logs[row]) and time.monotonic() < end]
    for row, values in logs.items():
        mean, error = estimate(values)
        verdict = ("SLOWER" if mean > BOUND else "ok") + (", in doubt" if in_doubt(values) else "")
        print(f"{row:28}{math.exp(mean):.3f} +- {error:.3f} in {len(values):2} pairs  {verdict}")
    return int(any(estimate(values)[0] > BOUND for values in logs.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
