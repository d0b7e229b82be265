"""What confinement adds to one command, beside bubblewrap: `python benchmarks/sandbox.py`.

Each variant is a ralx that runs /bin/true, in a Git repository in a made-up home folder. Rounds are
interleaved, and the figure is the median over rounds of the wall time a command. bubblewrap is asked for the
nearest thing to each grant, and also for the least: the mounts of `workspace`, and the same network.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter, sleep

RALX = str(Path(sys.executable).with_name("ralx"))
ROUNDS, COMMANDS = 15, 30

SECRET_FOLDERS = (".ssh", ".gnupg", ".aws", ".kube", ".mozilla", ".config/gh", ".local/share/keyrings")
SECRET_FILES = (".netrc", ".npmrc", ".bash_history", ".python_history", ".viminfo", ".docker/config.json")
OTHERS = {"": 50, ".config": 40, ".local/share": 25, ".cache": 20}
"""How many more entries each folder has."""


def make_home(root: Path) -> Path:
    """Returns the project."""
    home = root / "home"
    for name in (*SECRET_FOLDERS, *OTHERS, ".docker", "src/project/private", "../tmp", "../cache"):
        (home / name).mkdir(parents=True, exist_ok=True)
    for name in SECRET_FILES:
        (home / name).touch()
    for folder, count in OTHERS.items():
        for number in range(count):
            (Path.mkdir if number % 2 else Path.touch)(home / folder / f"other-{number}")
    subprocess.run(["git", "init", "-q", project := home / "src/project"], check=True)
    (root / "deny.ral").write_text(
        "return [fs: [read: [`absolute /], write: [`cwd .], deny: [`cwd private]], net: `offline]"
    )
    return project


def cases(root: Path, project: Path) -> dict[str, tuple[str, str, str]]:
    """For each: ralx's flags, bubblewrap's least options, and what the nearest add to those."""
    home, offline = root / "home", "--unshare-net"
    mounts = "--ro-bind / / --dev /dev " + " ".join(
        f"--bind {path} {path}" for path in (project, root / "tmp", root / "cache")
    )
    masks = " ".join(
        [f"--tmpfs {home / name}" for name in SECRET_FOLDERS]
        + [f"--ro-bind /dev/null {home / name}" for name in SECRET_FILES]
    )
    guards = " ".join(
        f"--ro-bind {project}/.git/{name} {project}/.git/{name}" for name in ("hooks", "config")
    )
    return {
        "offline": ("offline", f"--dev-bind / / {offline}", ""),
        "workspace": ("workspace", mounts, ""),
        "workspace,offline": ("workspace,offline", f"{mounts} {offline}", ""),
        "offline, with a deny": (f"{root}/deny.ral", f"{mounts} {offline}", f"--tmpfs {project}/private"),
        "workspace,no-secrets": ("workspace,no-secrets", mounts, masks),
        "untrusted": ("untrusted", f"{mounts} {offline}", f"{masks} {guards}"),
        "the same, with hosts": (
            "untrusted --allow-host example.org --allow-host *.example.net",
            f"{mounts} {offline}",
            f"{masks} {guards}",
        ),
    }


def measure(variants: list[tuple[str, str]]) -> dict[tuple[str, str], float]:
    """Milliseconds a command, for each pair of flags and command. Each shell prints a line after a batch."""
    spans: dict[tuple[str, str], list[float]] = {variant: [] for variant in variants}
    with ExitStack() as stack:
        shells = {
            flags: stack.enter_context(
                subprocess.Popen(
                    [RALX, "-i", "--norc", "--capabilities", *flags.split()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
            )
            for flags in dict.fromkeys(flags for flags, _ in variants)
        }
        for number in range(ROUNDS + 1):
            for flags, command in spans:
                shell, began = shells[flags], perf_counter()
                assert shell.stdin is not None and shell.stdout is not None
                batch = f"for !{{range 0 {COMMANDS}}} {{ |_| {command} }}; echo passed\necho done\n"
                shell.stdin.write(batch.encode())
                if shell.stdout.readline() != b"passed\n" or shell.stdout.readline() != b"done\n":
                    sys.exit(f"`{command}` failed under {flags}")
                spans[flags, command].append((perf_counter() - began) * 1000 / COMMANDS)
            if number == 0:
                sleep(2)  # Rules are not reused while a folder above a secret has only just changed.
    return {variant: statistics.median(times[1:]) for variant, times in spans.items()}


def first_command(flags: str) -> float:
    """Milliseconds more for a whole run whose one command is confined: this starts the forker."""

    def once(flags: str) -> float:
        began = perf_counter()
        subprocess.run([RALX, "--capabilities", *flags.split(), "-c", "/bin/true"], check=True)
        return perf_counter() - began

    return 1000 * statistics.median(once(flags) - once("unconfined") for _ in range(ROUNDS // 2))


def main() -> None:
    if shutil.which("bwrap") is None:
        sys.exit("bwrap was not found: install the bubblewrap package")
    # Not in /tmp, where other programs would keep changing a folder above the secrets.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as made:
        root = Path(made).resolve()
        for name in [name for name in os.environ if name.startswith(("XDG_", "GIT_"))]:
            del os.environ[name]
        os.environ.update(HOME=f"{root}/home", TMPDIR=f"{root}/tmp")
        os.chdir(project := make_home(root))
        rows = {
            name: [
                (flags, "/bin/true"),
                *(("unconfined", f"bwrap {how.strip()} /bin/true") for how in (f"{least} {more}", least)),
            ]
            for name, (flags, least, more) in cases(root, project).items()
        }
        times = measure([("unconfined", "/bin/true"), *(variant for row in rows.values() for variant in row)])
        plain = times["unconfined", "/bin/true"]
        print(f"unconfined: {plain:.2f} ms a command\n")
        print(f"{'added, in ms':24}   ralx nearest   ratio   least   ratio   first")
        for name, row in rows.items():
            ours, nearest, least = (times[variant] - plain for variant in row)
            figures = "".join(f"{one:8.2f}" for one in (ours, nearest, ours / nearest, least, ours / least))
            print(f"{name:23}{figures}{first_command(row[0][0]):8.0f}")


if __name__ == "__main__":
    main()
