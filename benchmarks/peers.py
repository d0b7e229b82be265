"""ralx beside its peers, as a Markdown table of medians.

In each round every run of a row takes its turn, and the order is reversed from one round to the next. A wrong
answer ends the benchmark. A missed target does not, and a peer that is not installed is skipped.
"""

import argparse
import resource
import sys
from statistics import median

from contenders import Missing
from rows import ROWS

END = "\x1b[K\r" if sys.stderr.isatty() else "\n"
"""On a terminal, the next line takes the place of one that only tells of progress."""


def measure(title, row, rounds, skipped):
    """The median of each figure, by its run and its name. Standard error says what runs meanwhile."""
    samples, runs = {}, list(row.runs.items())
    for round in range(rounds):
        for name, run in runs:
            print(f"{title}, round {round + 1} of {rounds}: {name}", end=END, file=sys.stderr, flush=True)
            try:
                for figure, value in run().items():
                    samples.setdefault((name, figure), []).append(value)
            except Missing as missing:
                skipped.add(str(missing))
        runs.reverse()
    return {key: median(values) for key, values in samples.items()}


def shown(line, value):
    if line.rate_of:
        rate = line.rate_of / value
        return f"{rate:,.{0 if rate >= 100 else 2}f} a second"
    if line.figure == "memory":
        return f"{value:.2f} MiB"
    return f"{value * 1000:,.{2 if value < 0.01 else 1 if value < 0.1 else 0}f} ms"


def cells(line, medians):
    if (ours := medians.get((line.ours, line.figure))) is None:
        return line.work, "skipped", "", "", "", ""
    theirs = medians.get((line.peer, line.peer_figure or line.figure))
    ratio = theirs and (theirs / ours if line.rate_of else ours / theirs)
    target, is_met = "", None
    if line.ceiling:
        target, is_met = f"≤ {shown(line, line.ceiling)}", ours <= line.ceiling
    elif line.at_most:
        target, is_met = f"≤ {line.at_most:g}", ratio and ratio <= line.at_most
    elif line.at_least:
        target, is_met = f"≥ {line.at_least:g}", ratio and ratio >= line.at_least
    peer = f"{line.peer}: {shown(line, theirs) if theirs else 'skipped'}" if line.peer else ""
    verdict = {True: "yes", False: "**no**", None: ""}[is_met]
    return line.work, shown(line, ours), peer, f"{ratio:.2f}" if ratio else "", target, verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"run only these, of: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, help="for every row; by default each has its own, by its cost")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}; there are {', '.join(ROWS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    # The forkserver needs several descriptors for each of its 1,000 workers.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    skipped = set()
    print(
        "| Work | ralx | Beside | Ratio | Target | Met | Rounds |\n|---|---|---|---|---|---|---|", flush=True
    )
    for title in options.rows or ROWS:
        row = ROWS[title]
        rounds = options.rounds or row.rounds
        medians = measure(title, row, rounds, skipped)
        if "ralx" in skipped:
            sys.exit("ralx is not installed for this Python: use `make bench`")
        for line in row.lines:
            print(f"| {' | '.join(cells(line, medians))} | {rounds} |", flush=True)
    if skipped:
        print(f"\nSkipped, as not installed: {', '.join(sorted(skipped))}.")


if __name__ == "__main__":
    main()
