"""Sharing the imports of tasks. The clock hardly moves, so a second task waits for a warm launcher."""

import os
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ralx_workers.cancellation import Cancellation
from ralx_workers.events import SlowImport
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.host.warming import BETWEEN_IMPORTS
from ralx_workers.limits import Limits, Rules
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.wire.pickling import search_path
from ralx_workers.wire.surroundings import Surroundings
from workers.rig import PATIENCE, Gate, idle, wait_gone, wait_in_state

QUIET = "import warnings; warnings.filterwarnings('ignore', 'noise'); os.times = int"
IN_LAUNCHER = "os.getsid(0) != os.getpid()"


class Rig:
    def __init__(self, folder):
        self.folder, self.now, self.events = folder, 0, []
        rules = Rules(grace=0, clock=lambda: self.now)
        self.supervisor = Supervisor(self.events.append, rules, preload=["workers.rig"], warms=True)
        self.port = self.supervisor.port(print)
        self.team = Team.new(0, fail_fast=False)
        self.gates = (Gate(folder / f"gate-{number}") for number in range(99))

    def install(self, name, source="", where="site-packages"):
        (self.folder / where / f"{name}.py").write_text(f"import os\npid = os.getpid()\n{source}\n")

    def start(self, work, label="task", variables=(), then=None, **options):
        variables = {**os.environb, **dict(variables)}
        environment = b"\0".join(map(b"=".join, variables.items()))
        packed = Surroundings.pack(os.getcwd(), environment, search_path(), ["program"])

        def task(port, scope):
            Surroundings.unpack(packed).enter(Surroundings.here())
            value = work() if work else idle(port, scope)
            if then:
                port.report_readiness()
                then.wait()
            return value

        options = SpawnOptions(label, team=self.team, is_job=True, surroundings=packed, **options)
        return self.port.spawn(task, options)

    def value(self, handle):
        with Cancellation().with_timeout(PATIENCE) as scope:
            report = self.port.join([handle], scope)[1]
        assert report.outcome.kind == "ok", report.outcome
        self.now += BETWEEN_IMPORTS
        return report.value()

    def run(self, work, **options):
        return self.value(self.start(work, **options))

    def pair(self, work, meanwhile=lambda: None, **options):
        """Run the first two tasks of a function. Returns the second's value."""
        before, after = next(self.gates), next(self.gates)
        first = self.start(lambda: (before.wait(), work()), then=after, ready_timeout=1000, **options)
        second = self.start(work, **options)
        before.open()
        meanwhile()
        with Cancellation().with_timeout(PATIENCE) as scope:
            self.port.wait_ready(first, scope)
        self.now += BETWEEN_IMPORTS
        value = self.value(second)
        after.open()
        self.value(first)
        return value


@pytest.fixture
def rig(tmp_path, monkeypatch):
    for name in ("site-packages", "own"):
        (tmp_path / name).mkdir()
        monkeypatch.syspath_prepend(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    yield (rig := Rig(tmp_path))
    rig.supervisor.close()


def shared(*names):
    return lambda: [import_module(name).pid != os.getpid() for name in names]


def test_installed_packages_are_shared_and_the_users_own_modules_are_not(rig):
    rig.install("package", "count = [0]; os.environ['SET_BY_IMPORT'] = 'yes'; " + QUIET)
    rig.install("mine", "import package", where="own")
    assert rig.pair(shared("mine", "package")) == [False, True]

    def bump():
        seen = ["package" in sys.modules, os.environ.get("SET_BY_IMPORT") or os.times is int]
        warnings.simplefilter("error")
        import package

        warnings.warn("noise", stacklevel=1)

        package.count[0] += 1 + os.times()
        return [*seen, package.count, os.environ["SET_BY_IMPORT"], package.pid == os.getppid()]

    assert rig.run(bump, label="other") == rig.run(bump, label="other") == [False, False, [1], "yes", True]
    assert rig.run(shared("package"), label="small", limits=Limits(memory=2**30)) == [False]


def test_a_task_gets_only_the_shared_imports_that_its_own_would_have_made(rig):
    rig.install("base", "os.times = int")
    rig.install("apart", "import sys; argv = [*sys.argv]")
    rig.install("setter", "from base import pid as seen; os.environ['MODE'] = 'set'")
    rig.install("reader", "mode = os.environ.get('MODE')")
    assert rig.pair(shared("base", "apart", "setter", "reader")) == [True] * 4

    def after(name, attribute="pid"):
        value = getattr(import_module(name), attribute)
        return value, [each for each in ("base", "apart") if each in sys.modules], os.times is int

    assert rig.run(lambda: after("apart", "argv")) == (["program"], ["apart"], False)
    assert rig.run(lambda: after("setter")[1:]) == (["base"], True)
    assert rig.run(lambda: (vars(import_module("base")).update(pid=0), after("setter", "seen")[0])[1]) == 0
    assert rig.run(lambda: after("reader", "mode")) == (None, [], False)


def test_other_surroundings_get_their_own_import_whether_the_caller_or_the_task_made_them(rig):
    rig.install("package", "mode = os.environ.get('MODE')")
    (rig.folder / "other").mkdir()
    rig.install("package", "mode = 'shadowed'", where="other")
    mode = lambda: import_module("package").mode  # noqa: E731
    assert rig.pair(is_shared := shared("package")) == [True]
    assert rig.pair(lambda: (mode(), *is_shared()), variables={b"MODE": b"caller"}) == (
        "caller",
        True,
    )
    assert rig.run(lambda: (os.environ.update(MODE="task"), mode())[1]) == "task"
    assert rig.run(lambda: (sys.path.insert(0, "other"), mode())[1]) == "shadowed"
    stub = SimpleNamespace(mode="stub")
    assert rig.run(lambda: (sys.modules.update(package=stub), mode())[1]) == "stub"
    assert rig.run(lambda: (mode(), *is_shared())) == (None, True)


def test_numpy_is_shared_with_fresh_seeds_until_a_task_configures_it(rig):
    rig.install(
        "package", "import joblib, numpy.random\ndef make(): return numpy.random.default_rng()\nrng = make()"
    )

    def draw():
        import package

        return package.pid == os.getppid(), package.rng.random(), package.numpy.random.rand()

    rig.pair(draw)
    are_shared, own, general = zip(*[rig.run(draw) for _ in range(3)], strict=True)
    assert all(are_shared) and len({*own, *general}) == 6
    configured = lambda: (os.environ.update(OMP_NUM_THREADS="7"), import_module("numpy"), *draw())[2]  # noqa: E731
    rig.run(configured, label="configures")
    assert not rig.run(configured, label="configures")


HARMS = {
    "a thread": "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    "a connection": "import socket; ends = socket.socketpair()",
    "a daemon": "import subprocess; child = subprocess.Popen(['sleep', '600'], start_new_session=True)",
    "a generator": "import random; rng = random.Random()",
    "a seed": "import random; random.seed(1)",
    "a token": "import uuid; token = uuid.uuid4()",
    "a number": "import random; port = random.randrange(9999)",
    "a token in an object": "import secrets\ndef make(): return [secrets.token_hex()]\nclient = make()",
    "a number of numpy's": "import numpy; rng = numpy.random.default_rng(); salt = rng.random()",
    "a temporary directory": "import tempfile; scratch = tempfile.mkdtemp(dir='.')",
    "a decimal context": "import decimal; decimal.getcontext().prec = 5",
    "shared memory": "import mmap; counter = mmap.mmap(-1, 8)",
    "a signal handler": "import signal; signal.signal(signal.SIGUSR1, print)",
    "a setting": "import logging; logging.basicConfig()",
    "the user's module": "import mine",
    "a crash": f"if {IN_LAUNCHER}: os.abort()",
    "a failure": f"assert not {IN_LAUNCHER}",
}


def test_a_package_that_a_fork_would_harm_is_imported_by_each_task(rig):
    rig.install("mine", where="own")
    for number, (harm, source) in enumerate(HARMS.items()):
        rig.install(name := f"package{number}", source)
        half = {b"HALF": b"%d" % (number % 2)}  # So that neither has enough refusals to end its warming.
        assert rig.pair(shared(name), label=name, variables=half) == [False], harm
    rig.install("old", "import warnings; warnings.warn('old')")

    def strict():
        with warnings.catch_warnings(action="error"), suppress(UserWarning):
            return import_module("old").pid

    assert rig.pair(strict, label="strict") is None
    rig.install("harmless")
    assert rig.pair(shared("harmless"), label="harmless", variables=half) == [True]


def test_an_import_that_hangs_in_a_launcher_costs_only_the_warmth(rig):
    os.mkfifo("stuck")

    def meanwhile():
        with open("stuck") as stuck:
            rig.launcher = int(stuck.read())
        rig.now += 100
        rig.supervisor.fileno()

    rig.install(
        "package",
        f"if {IN_LAUNCHER}:\n with open('stuck', 'w') as f: f.write(str(pid))\n os.read(os.pipe()[0], 1)",
    )
    assert rig.pair(shared("package"), meanwhile) == [False]
    rig.now += 1000
    rig.supervisor.fileno()
    wait_gone(rig.launcher)


def test_a_launcher_that_is_ahead_of_the_first_task_stays_for_its_next_import(rig):
    os.mkfifo("launcher")
    os.mkfifo("task")
    rig.install("following")
    rig.install(
        "package",
        f"if not ({IN_LAUNCHER}): open('task').close()\n"
        "elif os.path.exists('launcher'):\n with open('launcher', 'w') as f: f.write(str(pid))",
    )

    def meanwhile():
        rig.launcher = int(Path("launcher").read_text())
        os.remove("launcher")
        wait_in_state(rig.launcher, "S")
        rig.supervisor.fileno()
        open("task", "w").close()

    both = shared("package", "following")
    assert rig.pair(lambda: (both(), os.getppid()), meanwhile) == ([True, True], rig.launcher)


def test_a_task_that_waits_for_a_warm_launcher_can_be_cancelled(rig):
    rig.start(None)
    rig.port.cancel(second := rig.start(None))
    assert rig.port.join([second], Cancellation())[1].outcome.is_quiet


def test_a_slow_import_that_is_not_shared_is_told_of_once(rig):
    hurry = "from ralx_workers.worker import imports as i; now = i.monotonic; i.monotonic = lambda: now() + 1"
    rig.install("mine", hurry, where="own")
    for _ in range(5):
        rig.run(shared("mine"))
    assert len(psutil.Process().children()) == 1, "there is no second launcher"
    rig.supervisor.close()
    assert [event.module for event in rig.events if isinstance(event, SlowImport)] == ["mine"]
