"""What is compared with what, and the target of each comparison.

A script's time is the whole process, start-up included. Lines marked "once started" leave that out for both
sides: they run from the script's first line of output to its last. `trials` describes the other figures.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from contenders import CORES, gnu_parallel, script, trial

WIDTH = len(CORES)
SPAWNS = 100
MILLION = 1_000_000
SAME = 1.2
"""The most that the cost of one item may grow and still count as the same, given the noise between runs."""


class Line(NamedTuple):
    """`ours` and `peer` name runs of the row. The target bounds their ratio, or else our figure."""

    work: str
    ours: str
    peer: str | None = None
    at_most: float | None = None
    figure: str = "time"
    peer_figure: str | None = None
    rate_of: int | None = None
    """Compare rates, of this many items, and not times."""
    at_least: float | None = None
    ceiling: float | None = None


class Row(NamedTuple):
    rounds: int
    """Fewer where one run is long, and is itself thousands of spawns or commands."""
    runs: dict[str, Callable[[], dict[str, float]]]
    lines: list[Line]


def ral_spawns(shell="ralx"):
    """In the command, after one spawn that starts the launcher."""
    step = "{ |total n| let r = await !{spawn { $n }}; $[$total + $r[value]] }"
    code = f"let step = {step}; echo !{{step 0 0}}; echo !{{fold $step 0 !{{range 0 {SPAWNS}}}}}"
    return {"time": script(shell, code, 0, sum(range(SPAWNS)))["work"] / SPAWNS}


def shells(codes, *lines, one_core=False):
    opening = {"ralx": "echo go", "bash": "echo go", "nu": "print go", "xonsh": "print('go', flush=True)"}
    return {
        "nushell" if shell == "nu" else shell: partial(
            script, shell, f"{opening[shell]}\n{code}", "go", *lines, one_core=one_core
        )
        for shell, code in codes.items()
    }


def against(work, **targets):
    """Each peer's line, and the first peer's again without start-up."""
    lines = [Line(work, "ralx", peer, target) for peer, target in targets.items()]
    return [*lines, Line(f"{work}, once started", "ralx", lines[0].peer, figure="work")]


def beside_loky(work, name, *arguments):
    runs = {pool: partial(trial, "data_tools", name, pool, *arguments, WIDTH) for pool in ("ralx", "loky")}
    return Row(3, runs, [Line(work, "ralx", "loky", 1.2)])


def short_sleeps(workers):
    runs = {"ralx": "ralx", "`client.submit`": "dask"}
    work = f"Sleeps of 200 ms, on {workers} Dask workers"
    return Row(
        3,
        {name: partial(trial, "cluster", "sleeps", who, workers, 0.2, 25) for name, who in runs.items()},
        [Line(work, *runs, rate_of=25 * workers, at_least=0.85)],
    )


ralx = partial(partial, trial, "ralx")
cluster = partial(partial, trial, "cluster")
commands = partial(partial, trial, "job_commands")
pebble = partial(partial, trial, "pebble")
stdlib = partial(partial, trial, "multiprocessing")

FIB = {
    "ralx": "let fib = { |n| if $[$n < 2] { $n } else { $[!{fib $[$n - 1]} + !{fib $[$n - 2]}] } }\n"
    "echo !{fib 25}",
    "nu": "def fib [n: int] { if $n < 2 { $n } else { (fib ($n - 1)) + (fib ($n - 2)) } }\nfib 25",
    # The result is passed in a variable, since `$(fib …)` would fork for every call.
    "bash": "fib() { if (($1 < 2)); then r=$1; else fib $(($1 - 1)); local a=$r; fib $(($1 - 2)); "
    "((r += a)); fi; }\nfib 25; echo $r",
}
FOLD = {
    "ralx": f"echo !{{fold {{ |total n| $[$total + $n] }} 0 !{{range 0 {MILLION}}}}}",
    "nu": f"0..<{MILLION} | reduce --fold 0 {{|n, total| $total + $n }}",
    "bash": f"total=0; for ((n = 0; n < {MILLION}; n++)); do ((total += n)); done; echo $total",
}
COMMANDS = {
    "ralx": "for !{range 0 1000} { |n| /bin/echo $n }",
    "bash": "for n in {0..999}; do /bin/echo $n; done",
    "xonsh": "for n in range(1000):\n    $[/bin/echo @(n)]",
}
PIPELINE = dict.fromkeys(("ralx", "bash"), f"head -c {1000 * MILLION} /dev/zero | cat | wc -c")
BATCH = (
    "to-lines !{par { |n| /bin/echo $n } !{range 0 2000} "
    f"[jobs: {WIDTH}, retries: 2, timeout: '60s', resume: 'batch.db']}}"
)

ROWS = {
    "spawn": Row(
        5,
        {
            "ral": ral_spawns,
            "pebble": pebble("spawns", SPAWNS),
            "Python": ralx("spawns", SPAWNS),
            "forkserver": stdlib("spawns", SPAWNS),
            "loaded": ralx("spawns", SPAWNS, "trials.loaded"),
        },
        [
            *(
                Line(f"Spawn and await, from {ours}", ours, peer, target)
                for ours in ("ral", "Python")
                for peer, target in (("pebble", 0.65), ("forkserver", 0.7))
            ),
            Line("The same, once tasks have needed every common module", "loaded", "pebble"),
        ],
    ),
    "warm-up": Row(
        7,
        {"ralx": ralx("spawns", SPAWNS), "without": ralx("spawns", SPAWNS, "trials.cold")},
        [Line("Spawn and await, with rehearsals", "ralx", "without", 1)],
    ),
    "hooks": Row(
        3,
        {
            "ralx": ralx("batch", 500, WIDTH, "logging"),
            "not withheld": ralx("batch", 500, WIDTH, "logging", "trials.hooked"),
        },
        [Line("500 tasks, with the fork hooks of `logging` withheld", "ralx", "not withheld", 1)],
    ),
    "tasks": Row(
        1,
        {
            "ralx": ralx("batch", 2000, WIDTH),
            "pebble": pebble("batch", 2000, WIDTH),
            "GNU parallel": partial(gnu_parallel, 2000, WIDTH, "echo"),
            "bare `fork`": partial(trial, "fork", "batch", 2000, WIDTH),
        },
        [
            Line(f"2,000 tasks, {WIDTH} at a time", "ralx", peer, rate_of=2000, at_least=target)
            for peer, target in (("pebble", 1.7), ("GNU parallel", 1.8), ("bare `fork`", None))
        ],
    ),
    "batch": Row(
        1,
        {
            "ralx": partial(script, "ralx", BATCH, *range(2000)),
            "GNU parallel": partial(
                gnu_parallel, 2000, WIDTH, "--retries=3", "--timeout=60", "--joblog=log", "/bin/echo"
            ),
        },
        [
            Line(
                "2,000 commands with retries, a timeout and a resume file",
                "ralx",
                "GNU parallel",
                rate_of=2000,
                at_least=1.3,
            )
        ],
    ),
    "graph": Row(
        1,
        {
            "of 10,000": ralx("graph", 10_000, WIDTH),
            "of 1,000": ralx("graph", 1000, WIDTH),
            "need": ralx("dependent"),
        },
        [
            Line("Each of 10,000 jobs in a graph", "of 10,000", "of 1,000", SAME),
            Line("A need's end to its dependent's start", "need", ceiling=0.010),
        ],
    ),
    "idle": Row(
        1,
        {"Python": ralx("idle", 1000), "forkserver": stdlib("idle", 1000), "ral": ralx("idle_blocks", 1000)},
        [
            Line(
                f"1,000 idle workers, PSS each, from {ours}", ours, "forkserver", figure="memory", ceiling=2.2
            )
            for ours in ("ral", "Python")
        ],
    ),
    "notice": Row(
        1,
        {"alone": ralx("notice", 0), "crowded": ralx("notice", 1000)},
        [
            Line("Worker's end to notice", "alone", ceiling=0.005),
            Line("The same, with 1,000 others alive", "crowded", ceiling=0.005),
        ],
    ),
    "start": Row(
        9,
        {
            "ralx": partial(script, "ralx", "echo hi", "hi"),
            "xonsh": partial(script, "xonsh", "echo hi", "hi"),
            "spawning": partial(script, "ralx", "echo !{await !{spawn { return hi }}}[value]", "hi"),
            "bare Python": partial(script, "python", "print('hi')", "hi"),
        },
        [
            Line("`-c 'echo hi'`", "ralx", "xonsh", 0.4),
            Line("`-c 'echo hi'`", "ralx", "bare Python"),
            Line("The same, with a spawn and await in ralx", "spawning", "xonsh", 0.55),
        ],
    ),
    # One core each, so that no interpreter gains by a second thread.
    "fib": Row(3, shells(FIB, 75025, one_core=True), against("fib(25)", nushell=0.35, bash=0.15)),
    "fold": Row(
        3,
        shells(FOLD, sum(range(MILLION)), one_core=True),
        against("A fold of a million steps", nushell=0.35, bash=0.15),
    ),
    "commands": Row(2, shells(COMMANDS, *range(1000)), against("1,000 commands", bash=1.3, xonsh=None)),
    "pipeline": Row(3, shells(PIPELINE, 1000 * MILLION), against("1 GB through three stages", bash=1.1)),
    "values": Row(
        3,
        {
            "Python": ralx("values", 50_000),
            "`Pipe`": stdlib("values", 50_000),
            "ral": ralx("block_values", 50_000),
        },
        [
            Line("50,000 values to the inbox, from ral", "ral", "`Pipe`", 2),
            Line("50,000 values to the inbox, from Python", "Python", "`Pipe`", 2),
            Line("The same, and on to the program as cards", "Python", "`Pipe`", 3, "handed", "time"),
        ],
    ),
    "result": Row(
        5,
        {"ralx": ralx("result", 100 * MILLION), "`Pipe`": stdlib("result", 100 * MILLION)},
        [Line("A 100 MB result", "ralx", "`Pipe`", 2)],
    ),
    "fits": beside_loky("40 scikit-learn fits", "on_pool", "fit"),
    "pandas": beside_loky("40 pandas summaries", "on_pool", "summarise"),
    "joblib": beside_loky("`cross_val_score` with 40 folds, through joblib", "cross_validation"),
    "big-data": Row(
        1,
        {
            "ralx": partial(trial, "big_data", "one_array", "ralx", 20 * MILLION, 200, WIDTH),
            "`ProcessPoolExecutor`": partial(
                trial, "big_data", "one_array", "stdlib", 20 * MILLION, 200, WIDTH
            ),
            "shared": partial(trial, "big_data", "shared_array", 1000 * MILLION),
        },
        [
            Line(
                "One 20 MB array to 200 tasks, the host's peak",
                "ralx",
                "`ProcessPoolExecutor`",
                figure="memory",
                ceiling=250 * MILLION / 2**20,
            ),
            Line("The same, in time", "ralx", "`ProcessPoolExecutor`"),
            Line("A task's start, with a shared 1 GB array", "shared", ceiling=0.020),
        ],
    ),
    "job-start": Row(
        5,
        {
            "ralx": commands("start", "ralx"),
            "cold": commands("cold_start"),
            "pueue": commands("start", "pueue"),
            "`-c 'echo hi'`": partial(script, "ralx", "echo hi", "hi"),
        },
        [
            Line("`ralx job start`", "ralx", "`-c 'echo hi'`", 1.2),
            Line("`ralx job start`", "ralx", "pueue"),
            Line("The same, when it must start the server", "cold", "`-c 'echo hi'`", 1.2),
        ],
    ),
    "job-end": Row(
        1,
        {
            "ralx": commands("waited", "ralx"),
            "pueue": commands("waited", "pueue"),
            "hook": commands("noticed"),
        },
        [
            Line("A job's end to the return of `wait`", "ralx", "pueue"),
            Line("A job's end to its notice being due at a prompt", "hook", figure="due"),
            Line("The same, and on until the hook has printed it", "hook"),
        ],
    ),
    "job-queue": Row(
        1,
        {tool: commands("queue", tool, 1000, WIDTH) for tool in ("ralx", "pueue")},
        [
            Line("Queueing 1,000 jobs, with a command for each", "ralx", "pueue", figure="queued"),
            Line(f"Running them, {WIDTH} at a time", "ralx", "pueue", figure="drained"),
        ],
    ),
    "session": Row(
        3,
        {
            "attached": partial(ral_spawns, "attached"),
            "embedded": ral_spawns,
            "hook": commands("idle_hook"),
            "idle": commands("idle_cpu"),
        },
        [
            Line("Spawn and await, journalled in a named session", "attached", "embedded", 2),
            Line("bash's hook, with nothing due", "hook", ceiling=0.001),
            Line("CPU time of an idle session, in 5 s", "idle", ceiling=0.00001),
        ],
    ),
    "cluster-trip": Row(
        3,
        {"ralx": cluster("round_trips", "ralx", 200), "`client.submit`": cluster("round_trips", "dask", 200)},
        [Line("A trivial task's round trip on a cluster", "ralx", "`client.submit`", 2)],
    ),
    "cluster-sleeps": short_sleeps(4),
    "cluster-sleeps-2": short_sleeps(2),
    "cluster-growth": Row(
        1,
        {"on 8": cluster("sleeps", "ralx", 8, 1, 10), "on 1": cluster("sleeps", "ralx", 1, 1, 10)},
        [Line("Sleeps of 1 s, for each of 8 Dask workers", "on 8", "on 1", rate_of=10, at_least=0.85)],
    ),
    "cluster-values": Row(
        3,
        {"remote": cluster("values", 50_000, True), "local": cluster("values", 50_000, False)},
        [Line("50,000 values from another machine, as cards", "remote", "local", 3)],
    ),
    "cluster-items": Row(
        1,
        {"of 20,000": cluster("items", 20_000), "of 2,000": cluster("items", 2000)},
        [
            Line("The host's peak in a remote `par` of 20,000", "of 20,000", "of 2,000", SAME, "memory"),
            Line("The host's CPU time for each of those items", "of 20,000"),
        ],
    ),
    "live": Row(
        1,
        {"of 1,000": ralx("live", 1000), "of 100": ralx("live", 100)},
        [Line("Start and cancel, each of 1,000 live workers", "of 1,000", "of 100", SAME)],
    ),
    "many": Row(
        1,
        {"of 10,000": ralx("many", 10_000, WIDTH), "of 1,000": ralx("many", 1000, WIDTH)},
        [Line("Each of 10,000 spawns of a `par`", "of 10,000", "of 1,000", SAME)],
    ),
    "bindings": Row(
        3,
        {"held": ralx("beside_bindings", SPAWNS, 100), "with none": ralx("beside_bindings", SPAWNS, 0)},
        [Line("Spawn and await, with 100 MB of unused bindings", "held", "with none", SAME)],
    ),
}
