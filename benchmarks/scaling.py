"""Time and peak memory at one size and at ten times it. Linear work shows a ratio of about 10, or less."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RALX = Path(sys.executable).with_name("ralx")


def statements(n):
    lines = ["let v0 = 0", *(f"let v{i} = $[$v{i - 1} + 1]" for i in range(1, n)), f"echo $v{n - 1}"]
    return "\n".join(lines), n - 1


def walk(n):
    body = "if !{is-empty $xs} { $total } else { let [x, ...rest] = $xs; walk $rest $[$total + $x] }"
    return f"let walk = {{ |xs total| {body} }}\necho !{{walk !{{range 0 {n}}} 0}}", n * (n - 1) // 2


def build_list(n):
    return f"echo !{{length !{{fold {{ |acc x| [...$acc, $x] }} [] !{{range 0 {n}}}}}}}", n


def build_map(n):
    return f'echo !{{length !{{fold {{ |m x| let k = "k$x"; [...$m, $k: $x] }} [:] !{{range 0 {n}}}}}}}', n


def build_text(n):
    code = f"echo !{{length !{{fold {{ |s i| \"$s,$i\" }} '' !{{range 0 {n}}}}}}}"
    return code, sum(len(f",{i}") for i in range(n))


def lines(n):
    return f"seq {n} | map-lines $upper | wc -l", n


def tail_calls(n):
    body = "if $[$n == 0] { $done } else { count $[$n - 1] $[$done + 1] }"
    return f"let count = {{ |n done| {body} }}\necho !{{count {n} 0}}", n


CASES = [
    ("statements in a script", statements, 10_000),
    ("let [x, ...rest]", walk, 100_000),
    ("[...$acc, $x]", build_list, 100_000),
    ("[...$m, $k: $v]", build_map, 100_000),
    ('"$s,$i"', build_text, 100_000),
    ("map-lines", lines, 1_000_000),
    ("tail calls", tail_calls, 1_000_000),
]


def measure(code, answer):
    """Seconds and peak MiB of the quickest of three runs."""
    runs = []
    with tempfile.NamedTemporaryFile("w", suffix=".ral") as script:
        script.write(code)
        script.flush()
        for _ in range(3):
            start = time.perf_counter()
            with subprocess.Popen([RALX, script.name], stdout=subprocess.PIPE, text=True) as process:
                output = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
            assert (status, output) == (0, f"{answer}\n"), output
            runs.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(runs)


if __name__ == "__main__":
    idle_time, idle_memory = measure("echo 0", 0)
    print(f"An empty run takes {idle_time:.2f} s and {idle_memory:.0f} MiB. The ratio leaves that time out.")
    for name, case, size in CASES:
        (time1, memory1), (time10, memory10) = measure(*case(size)), measure(*case(10 * size))
        print(
            f"{name:24} {size:>9,}: {time1:5.2f} s {memory1:4.0f} MiB   10x: {time10:5.2f} s"
            f" {memory10:4.0f} MiB   ratio {(time10 - idle_time) / (time1 - idle_time):.1f}"
        )
