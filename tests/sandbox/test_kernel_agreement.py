"""ralx's own checks and the kernel give the same answer, on generated grants and paths."""

import os
import random
import shutil

import pytest

from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.forker.request import CommandRequest
from ralx_workers.sandbox.judge import FileRules, judge_program
from ralx_workers.sandbox.policy import Files, Layer, Programs
from sandbox.machines import Machine, Site

FOLDERS = ["", "a", "a/b", "a/b/c", "ab", "d", "d/e"]
NAMES = ["f", "g"]
SHELL = os.path.realpath("/bin/sh")
TRIES = {"read": 'true < "$path"', "write": 'true >> "$path"', "run": '"$path"'}


def grow(root, rng):
    """Every folder has two programs, a link to a folder and a link to a file."""
    folders = [root / name for name in FOLDERS]
    files = [folder / name for folder in folders for name in NAMES]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        shutil.copy("/bin/true", file)
    for folder in folders:
        (folder / "to-folder").symlink_to(os.path.relpath(rng.choice(folders), folder))
        (folder / "to-file").symlink_to(rng.choice(files))
    return [str(folder) for folder in folders], [str(file) for file in files]


def wander(root, rng, ends):
    path = str(root)
    for _ in range(rng.randrange(6)):
        steps = [name for name in sorted(os.listdir(path)) if os.path.isdir(f"{path}/{name}")]
        path += "/" + rng.choice([*steps, "." if os.path.samefile(path, root) else ".."])
    return f"{path}/{rng.choice(ends)}"


def some(rng, pool, most):
    return tuple(rng.sample(pool, rng.randint(0, most)))


def kernel_admits(grant, action, paths):
    script = f"for path; do if {TRIES[action]}; then echo 1; else echo 0; fi; done"
    reader, writer = os.pipe()
    with open(reader) as answers, open(os.devnull, "r+") as null:
        with open(writer, "w"):
            command = CommandRequest(grant, SHELL, ["sh", "-c", script, "sh", *paths], {}, "/")
            pid = client.start(command, (null.fileno(), writer, null.fileno()))
        admitted = [line == "1\n" for line in answers]
    assert os.waitpid(pid, 0)[1] == 0
    return dict(zip(paths, admitted, strict=True))


@pytest.fixture(params=[None, 5, 1], ids=lambda abi: f"abi-{abi}")
def site(request, monkeypatch):
    with Site(Machine(abi=request.param)) as made:
        monkeypatch.setenv("_RALX_LANDLOCK_ABI", str(made.abi))
        yield made
        client.close()


def test_files(site):
    rng = random.Random(site.abi)
    folders, files = grow(site.work, rng)
    places = folders * 3 + files + [str(site.work)] * 6
    verdicts = []
    for _ in range(60):
        denies = 2 if site.has_namespaces else 0
        grant = tuple(
            Layer(
                fs=Files(some(rng, places, 5), some(rng, places, 5), some(rng, folders[1:] + files, denies))
            )
            for _ in range(rng.randint(1, 3))
        )
        for access, ends in (("read", []), ("write", ["new"])):
            paths = [wander(site.work, rng, [*NAMES, "to-file", *ends]) for _ in range(25)]
            judged = {path: FileRules(grant).judge(access, os.path.realpath(path)) is None for path in paths}
            # The kernel must search each folder that a path names, even one that `..` then leaves.
            direct = [path for path in paths if not crosses_a_deny(grant, path)]
            found = kernel_admits(grant, access, paths)
            assert {path: found[path] for path in direct} == {path: judged[path] for path in direct}, grant
            assert not [path for path in paths if found[path] and not judged[path]], grant
            verdicts += [judged[path] for path in direct]
    assert min(verdicts.count(True), verdicts.count(False)) > 300


def crosses_a_deny(grant, path):
    denied = [entry for layer in grant for entry in layer.fs.deny]
    parts = path.split("/")
    visited = [os.path.realpath("/".join(parts[:end])) for end in range(2, len(parts))]
    return any(f"{folder}/".startswith(f"{entry}/") for folder in visited for entry in denied)


def test_programs(site):
    rng = random.Random(site.abi)
    folders, files = grow(site.work, rng)
    verdicts = []
    for _ in range(40):
        grant = tuple(
            Layer(
                exec=Programs(
                    files=(SHELL, *some(rng, files, 3)),
                    dirs=some(rng, folders + folders[:2] * 2, 4),
                    denied_files=some(rng, files, 2),
                    denied_dirs=some(rng, folders, 1),
                    denied_names=some(rng, ["F", "other", "another"], 1),
                )
            )
            for _ in range(rng.randint(1, 2))
        )
        paths = [wander(site.work, rng, [*NAMES, "to-file"]) for _ in range(15)]
        judged = {path: judge_program(grant, path) is None for path in paths}
        assert kernel_admits(grant, "run", paths) == judged, grant
        verdicts += judged.values()
    assert min(verdicts.count(True), verdicts.count(False)) > 50
