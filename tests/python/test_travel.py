"""What works with a forked `ProcessPoolExecutor` works here: a script's code, its settings and its pipes."""

import gzip
import subprocess
import sys
from textwrap import dedent

import pytest

from python.programs import output_of

BOTH = """
import ralx
pool, session = ralx.Executor(2), ralx.Session()
submit = lambda function, *args: pool.submit(function, *args).result(30)
spawn = lambda function, *args: session.spawn(function, *args).result(30)

def error_of(run, *args):
    try:
        run(*args)
    except BaseException as fault:
        return fault
"""


def check(program, cwd):
    """The program asserts for itself. It has `submit` and `spawn`, which each run a task to its result."""
    assert output_of(BOTH + dedent(program) + "\nprint('reached the end')", cwd) == ["reached the end"]


def test_generators_and_shared_arrays_among_the_globals(tmp_path):
    program = """
    from functools import partial
    from numpy.random import randint as np_randint
    from random import Random, randint, random, seed
    from secrets import choice

    def draw(passed, held=partial(randint, 0, 1 << 60)):
        return randint(0, 1 << 60), random(), np_randint(1 << 60), passed(), held(), choice(range(1 << 60))

    def seeded(own):
        seed(1)
        return random(), own.random()

    rows = [run(draw, random) for run in (submit, submit, spawn)]
    assert [len(set(column)) for column in zip(*rows)] == [3] * 6, rows
    assert submit(seeded, Random(2)) == (Random(1).random(), Random(2).random())

    import logging.handlers, numpy as np
    logging.getLogger("ralx").addHandler(said := logging.handlers.BufferingHandler(9))
    plain, modern, legacy = Random(3), np.random.default_rng(), np.random.RandomState()

    def careful(n):
        plain.seed(n), legacy.seed(n)
        return plain.random(), legacy.random(), bool(modern)

    assert len({submit(careful, n) for n in range(2)}) == 2
    assert submit(lambda: plain.random()) == Random(3).random() and not said.buffer
    assert len({submit(lambda: modern.random()) for _ in range(3)}) == 1
    assert len({spawn(lambda: plain.random()) for _ in range(2)}) == 1
    assert [record.getMessage().split("`")[1] for record in said.buffer] == ["modern", "plain"]

    import multiprocessing as mp
    shared = np.frombuffer(mp.RawArray("d", 4))[::-2]
    mapped = np.memmap("mapped", "u1", "w+", offset=3, shape=2)

    def write():
        shared[1] = mapped[1] = 7
        mapped.flush()

    submit(write)
    assert [*shared, *mapped] == [0, 7, 0, 7]
    """
    check(program, tmp_path)


def test_decorators_and_definitions_of_a_script(tmp_path):
    program = """
    import abc, contextlib, dataclasses, enum, functools, itertools, struct, threading, typing
    from os import environ

    @functools.lru_cache(maxsize=7)
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    @functools.singledispatch
    def kind(value):
        return "thing"

    @kind.register
    def _(value: list):
        return [kind(each) for each in value]

    @contextlib.contextmanager
    def doubled(n):
        yield 2 * n

    class Planet(enum.Enum):
        EARTH = HOME = 6, 3
        def __init__(self, mass, place):
            self.mass = mass

    Mode, Id, T = enum.Flag("Mode", "R W"), typing.NewType("Id", int), typing.TypeVar("T")
    HEADER = struct.Struct("<H")

    class Base(abc.ABC, typing.Generic[T]):
        @abc.abstractmethod
        def twice(self): ...

    @functools.total_ordering
    @dataclasses.dataclass
    class Box(Base[int]):
        n: Id
        tags: list = dataclasses.field(default_factory=list)
        def __lt__(self, other):
            return self.n < other.n
        def times(self, by):
            return self.n * by
        twice = functools.partialmethod(times, 2)
        @functools.cached_property
        def square(self):
            return self.n**2
        @staticmethod
        @functools.cache
        def unit():
            return Box(1)
        @functools.singledispatchmethod
        def add(self, other):
            return None
        @add.register
        def _(self, other: int):
            return self.n + other

    class Guarded:
        def __init__(self, function):
            self.lock = threading.Lock()
            functools.update_wrapper(self, function)
        def __call__(self, *args):
            with self.lock:
                return self.__wrapped__(*args)

    backwards = functools.cmp_to_key(lambda a, b: b - a)

    @Guarded
    def descending(items):
        return sorted(items, key=backwards)

    assert submit(descending, [1, 2]) == [2, 1]

    class Plugin:
        __slots__ = ()
        known = []
        def __init_subclass__(cls, *, tag):
            cls.known.append(tag)

    class First(Plugin, tag=1):
        __slots__ = ("size",)

    assert submit(lambda: (First, First.known, hasattr(First(), "__dict__"))) == (First, [1], False)
    assert Plugin.known == [1]

    class Counting(type):
        made = []
        def __init__(cls, name, bases, body):
            cls.made.append(body["label"])

    class Counted(metaclass=Counting):
        label = "once"

    assert submit(lambda: Counted.made) == ["once"]
    assert submit(lambda: Plugin.__subclasses__()) == [First]
    SIZES = [1, 2]
    assert submit(lambda name: globals()[name](eval("SIZES")), "descending") == [2, 1]
    WIDTHS, DEPTHS = [3], [4]
    assert submit(lambda: [globals().get(name) for name in ("SIZES", "WIDTHS")]) == [[1, 2], [3]]
    assert submit(lambda: [data for name, data in globals().items() if name in {"DEPTHS", "?"}]) == [[4]]
    assert submit(lambda a="WIDTHS", *, b="DEPTHS": [*map(globals().get, (a, b))]) == [[3], [4]]
    assert "NameError" in str(pool.with_options(capabilities="offline").submit(lambda: eval("T")).exception())

    class Pair(typing.NamedTuple):
        left: int
        right: int = 2

    ids = itertools.count(5, 2)
    assert submit(lambda: Pair(next(ids) + next(ids))) == Pair(12)

    def counter():
        count = 0
        def step():
            nonlocal count
            count += 1
        return step, lambda: count

    step, count = counter()
    LIMIT = 4

    def everything(box):
        import os
        class Local:
            limit = LIMIT
        step()
        with doubled(4) as eight:
            return (
                fib(30), fib.cache_info().maxsize, kind([1, [2]]), eight, box.twice(), box.square, box.unit(),
                box.add(1), box >= Box(2), Planet.HOME.mass, list(Planet.__members__), Mode.R | Mode.W, Id(5),
                HEADER.pack(1), count(), Local.limit, environ is os.environ,
                dataclasses.fields(Box)[0].default is dataclasses.MISSING,
            )

    kind([fib(3), Box(1).add(1)])
    there = [run(everything, Box(3)) for run in (submit, spawn)]
    assert there == [everything(Box(3))] * 2, there
    assert (submit(fib, 10), submit(kind, [1]), submit(lambda: fib)(10)) == (55, ["thing"], 55)
    """
    check(program, tmp_path)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy since 3.14")
def test_annotations_that_refer_ahead(tmp_path):
    program = """
    import dataclasses

    type Tree[T] = list[Tree[T]] | T

    @dataclasses.dataclass
    class Node:
        next: Node | None = None

    def link(node: Node, unused: OnlyForTheChecker = None) -> Tree[int]:
        return Node(node), Tree.__value__.__args__[0].__args__[0].__origin__ is Tree

    assert submit(link, Node()) == (Node(Node()), True)
    """
    check(program, tmp_path)


def test_locks_files_and_connections_among_the_globals(tmp_path):
    (tmp_path / "library.py").write_text(
        "import contextvars\nuser = contextvars.ContextVar('user')\nNONE = object()"
    )
    (tmp_path / "table").write_text("head\nrow\n")
    program = """
    import concurrent.futures, contextvars, csv, pickle, queue, sqlite3, tempfile, threading
    import library
    from library import NONE, user

    lock, ready, changed = threading.Lock(), threading.Event(), threading.Condition()
    local = threading.local()
    jobs, level = queue.Queue(), contextvars.ContextVar("level", default=1)
    threads = concurrent.futures.ThreadPoolExecutor(1)
    database, table, out = sqlite3.connect(":memory:"), open("table"), open("out", "w")
    scratch, rows = tempfile.NamedTemporaryFile(), csv.writer(out, lineterminator="k\\n")

    class Counted:
        guard, file = threading.RLock(), scratch

    def task(uses_database):
        with lock, changed, Counted.guard:
            changed.notify_all()
            print("t", end="", file=out), rows.writerow(["as"])
        if uses_database:
            database.execute("select 1")
        seen = ready.is_set(), local.name, jobs.get(), level.get(), table.read()
        return *seen, threads.submit(abs, -1).result(), user is library.user, NONE is library.NONE, Counted

    ready.set(), jobs.put("job"), level.set(2), table.readline(), print("host", file=out)
    local.name = "mine"
    threads.submit(abs, 0).result()
    with lock:
        for run in (submit, spawn):
            assert run(task, False) == (True, "mine", "job", 2, "row\\n", 1, True, True, Counted)
    assert open("out").read() == "host\\ntask\\ntask\\n" and open(scratch.name)
    fault = error_of(submit, task, True)
    assert isinstance(fault, pickle.PicklingError) and "sqlite3.Connection" in str(fault), fault
    import ctypes
    class Division(ctypes.Structure):
        _fields_ = [("quotient", ctypes.c_int), ("rest", ctypes.c_int)]

    libc = ctypes.CDLL(None, use_errno=True)
    libc.div.restype, atof, pair = Division, libc.atof, (ctypes.c_int * 2)(3, 4)
    atof.restype, libc.time.argtypes = ctypes.c_double, [ctypes.POINTER(ctypes.c_long)]
    call = lambda: (libc.div(7, 2).rest, atof(b"1.5"), libc.close(-1), ctypes.get_errno(), pair[1])
    assert submit(call) == (1, 1.5, -1, 9, 4)
    assert "would be lost" in str(error_of(submit, id, open("out", "r+")))
    """
    check(program, tmp_path)


def test_pipes_sockets_and_proxies(tmp_path):
    program = """
    import errno, multiprocessing as mp, os, socket, threading
    from multiprocessing.shared_memory import SharedMemory

    def write_everywhere():
        for fd in range(3, 200):
            assert error_of(os.write, fd, b"x").errno == errno.EBADF, fd

    def mark(name):
        memory = SharedMemory(name)
        memory.buf[0] += 1

    with mp.get_context("fork").Manager() as manager:
        queue, memory = manager.Queue(), SharedMemory(create=True, size=1)
        for run, start in ((submit, pool.submit), (spawn, session.spawn)):
            run(queue.put, "put")
            assert queue.get() == "put"
            assert "confined" in str(pool.with_options(capabilities="offline").submit(id, queue).exception())

            near, far = mp.Pipe()
            task = start(lambda end: end.send(end.recv() + 1), far)
            far.close()
            near.send(1)
            assert near.recv() == 2 and isinstance(error_of(near.recv), EOFError)

            left, right = socket.socketpair()
            run(socket.socket.sendall, right, b"sent")
            assert left.recv(9) == b"sent"
            run(write_everywhere)
            run(mark, memory.name)
    assert memory.buf[0] == 2
    memory.unlink()

    def flaky(end):
        end.send("tried")
        raise ValueError

    near, far = mp.Pipe()
    pool.with_options(retries=1, backoff=0).submit(flaky, far).exception()
    far.close()
    assert [near.recv(), near.recv()] == ["tried"] * 2 and isinstance(error_of(near.recv), EOFError)
    assert "end of a pipe" in str(error_of(submit, mp.Pipe))
    assert "confined one" in str(pool.with_options(capabilities="offline").submit(id, near).exception())
    pool.shutdown(), session.close()
    for thread in set(threading.enumerate()) - {threading.main_thread()}:
        thread.join(10)
        assert not thread.is_alive(), thread
    """
    check(program, tmp_path)


def test_an_initializer_sets_the_globals_of_each_task(tmp_path):
    (tmp_path / "library.py").write_text(
        "value, seen = None, []\ndef load():\n global value; value = 1; seen.append(2)\nread = lambda: value"
    )
    program = """
    import ctypes, dataclasses, logging, multiprocessing as mp, threading
    from concurrent.futures.process import BrokenProcessPool
    import library

    model, cache = None, {}

    @dataclasses.dataclass
    class Note:
        text: str

    def setup(name, *shared):
        global model, lock, total, notes, both
        model, cache["key"] = name, "filled"
        lock, total, notes, both = shared

    def task(size):
        both.wait(20)
        for _ in range(50):
            with total.get_lock():
                total.value += 1
        notes.put(Note("x" * size))
        return model, cache

    def crash():
        lock.acquire()
        ctypes.string_at(0)

    fork = mp.get_context("fork")
    shared = fork.Lock(), fork.Value("i"), fork.Queue(), fork.Barrier(2)
    with ralx.Executor(2, None, setup, ("loaded", *shared)) as prepared:
        assert list(prepared.map(task, [1 << 18] * 2)) == [("loaded", {"key": "filled"})] * 2
        assert prepared.submit(crash).exception().signal == 11 and shared[0].acquire(timeout=10)
        assert not prepared.submit(lambda: lock.acquire(timeout=0.01)).result()
        shared[0].release()
        assert prepared.submit(lambda: lock.acquire()).result()
    assert not shared[0].acquire(timeout=0.01)
    assert (model, shared[1].value) == (None, 100)
    assert [shared[2].get(timeout=10) for _ in range(2)] == [Note("x" * (1 << 18))] * 2

    from library import seen
    seen.append(1)
    with ralx.Executor(1, initializer=library.load) as prepared:
        assert prepared.submit(lambda: (library.read(), seen)).result() == (1, [1, 2])
    with ralx.Executor(1, None, setup, ("", threading.Lock(), 0, open("notes", "w"), 0)) as prepared:
        assert prepared.submit(lambda: lock.acquire() and notes.write("noted")).result() == 5
    assert open("notes").read() == "noted"
    logging.disable()
    with ralx.Executor(1, initializer=int, initargs=("x",)) as broken:
        fault = broken.submit(abs, 1).exception()
    assert isinstance(fault, BrokenProcessPool) and "in the initializer" in str(fault), fault
    """
    check(program, tmp_path)


def test_modules_loaded_by_path_and_pools_inside_tasks(tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "twin.py").write_text("def where(): return 'on the path'")
    (tmp_path / "far/twin.py").write_text("class Place(str): pass\ndef where(): return Place('by path')")
    program = """
    import concurrent.futures as cf, dataclasses, importlib.util, multiprocessing as mp, sys

    for name in ("twin", "no.such.package"):
        spec = importlib.util.spec_from_file_location(name, "far/twin.py")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for place in (submit(module.where), spawn(lambda: module.where())):
            assert (type(place), place) == (module.Place, "by path")

    @dataclasses.dataclass
    class Square:
        n: int

    def square(n):
        return Square(n * n), module.where()

    def nested(method):
        with cf.ProcessPoolExecutor(1, mp.get_context(method)) as inner:
            return inner.submit(square, 3).result()

    for task in (pool.submit(nested, "spawn"), session.spawn(nested, "forkserver")):
        assert task.result(30) == (Square(9), "by path")
    """
    check(program, tmp_path)


def test_records_reach_each_handler_once(tmp_path):
    (tmp_path / "library.py").write_text(
        dedent("""
        import logging
        log = logging.getLogger("library")
        log.addHandler(logging.FileHandler("library.log"))
        log.setLevel("ERROR")
        logging.basicConfig()
        def work(): log.debug("worked")
        """)
    )
    program = """
    import io, logging, os
    logging.basicConfig(level="INFO", stream=(stream := io.StringIO()), format="%(name)s %(message)s")
    import library
    library.log.setLevel("DEBUG")
    log = logging.getLogger("script")
    log.addFilter(lambda record: getattr(record, "size", ()) != (1, 2))

    def task():
        log.debug("too low")
        log.info("filtered", extra={"size": (1, 2)})
        log.info("%d%%", 5)
        ralx.spawn(library.work).result()
        library.work()
        try:
            1 / 0
        except ZeroDivisionError:
            log.exception("failed")
        os._exit(1)

    for run in (submit, spawn):
        error_of(run, task)
        lines = stream.getvalue().splitlines()
        assert lines[:4] == ["script 5%", "library worked", "library worked", "script failed"], lines
        assert lines[-1].startswith("ZeroDivisionError")
        stream.seek(0), stream.truncate()
    assert open("library.log").read() == "worked\\n" * 4

    import logging.handlers
    class Chatty(logging.Logger):
        def notice(self, message):
            self.log(25, message, exc_info=KeyError("key"))

    logging.setLoggerClass(Chatty), logging.addLevelName(25, "NOTICE")
    chatty, loose = logging.getLogger("chatty"), logging.Logger("loose")
    chatty.addHandler(kept := logging.handlers.BufferingHandler(9))
    loose.addHandler(logging.FileHandler("loose.log"))
    submit(lambda: (chatty.notice({"rows": 2}), loose.error("own")))
    (record,) = kept.buffer
    assert (record.levelname, record.msg, record.exc_info[1].args) == ("NOTICE", {"rows": 2}, ("key",))
    assert open("loose.log").read() == "own\\n"
    """
    check(program, tmp_path)


def test_the_settings_of_the_interpreter_hold(tmp_path):
    (tmp_path / "library.py").write_text(
        dedent("""
        import warnings
        class Noise(UserWarning): pass
        warnings.simplefilter("always", Noise)
        def warn(): warnings.warn("noise", Noise)
        def is_debug(): return __debug__
        """)
    )
    program = """
    import csv, decimal, locale, os, socket, sys, warnings
    import library

    def settings():
        return (
            library.is_debug(), sys.flags.utf8_mode, sys.flags.dev_mode, sys.getrecursionlimit(),
            sys.get_int_max_str_digits(), decimal.Decimal(2) / 3, locale.setlocale(locale.LC_ALL),
            socket.getdefaulttimeout(), csv.field_size_limit(), os.umask(0o27),
            repr(error_of(warnings.warn, "old", FutureWarning)), repr(error_of(library.warn)),
        )

    depth = lambda n: n and 1 + depth(n - 1)
    print(submit(depth, 5000), spawn(depth, 5000), submit(hash, "key") == spawn(hash, "key"))
    sys.setrecursionlimit(2345), sys.set_int_max_str_digits(5000), os.umask(0o27), csv.field_size_limit(9)
    locale.setlocale(locale.LC_ALL, "C"), socket.setdefaulttimeout(7)
    decimal.getcontext().prec = 3
    warnings.filterwarnings("error", "noi")
    print(submit(settings), spawn(settings), settings(), sep="\\n")
    pool.shutdown(), session.close()
    """
    (tmp_path / "program.py").write_text(BOTH + dedent(program))
    argv = [sys.executable, "-O", "-X", "utf8", "-X", "dev", "-W", "error::FutureWarning", "program.py"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    depths, submitted, spawned, own = done.stdout.splitlines()
    assert depths == "5000 5000 True"
    assert submitted == spawned == own and "Noise('noise')" in own


def test_frozen_exceptions_and_what_a_task_leaves_open(tmp_path):
    (tmp_path / "library.py").write_text(
        dedent("""
        import dataclasses
        @dataclasses.dataclass(frozen=True, slots=True)
        class Slotted(Exception):
            code: int = 0
        """)
    )
    program = """
    import ctypes, dataclasses, gzip, threading
    from library import Slotted

    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def throw(kind):
        raise kind(code=3)

    for kind in (Frozen, Slotted):
        assert error_of(submit, throw, kind) == error_of(spawn, throw, kind) == kind(3)
        assert submit(lambda: [kind(code=3)]) == [kind(3)]

    def leave_open():
        global plain, packed
        plain, packed, libc = open("plain", "w"), gzip.open("packed", "wt"), ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"from C", ctypes.c_void_p(libc.fopen(b"stdio", b"w")))
        packed.write("packed")
        threading.Timer(0.05, plain.write, ["from a thread"]).start()

    submit(leave_open)
    """
    check(program, tmp_path)
    assert [(tmp_path / name).read_text() for name in ("plain", "stdio")] == ["from a thread", "from C"]
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"packed"


def test_a_file_that_a_preloaded_module_opened_is_flushed(tmp_path):
    (tmp_path / "library.py").write_text("out = open('out', 'a')")
    program = """
    with ralx.Executor(1, preload=["library"]) as warm:
        list(warm.map(lambda text: __import__("library").out.write(text), "ab"))
    """
    check(program, tmp_path)
    assert (tmp_path / "out").read_text() == "ab"


def test_coverage_measures_tasks(tmp_path):
    (tmp_path / ".coveragerc").write_text("[run]\npatch = subprocess\ninclude = program.py\n")
    program = """\
    import ralx
    def task(n):
        if n == 0:
            return "returned"
        if n == 1:
            raise ValueError
        return "never"
    with ralx.Executor(2) as pool:
        pool.submit(task, 0), pool.submit(task, 1)
    """
    (tmp_path / "program.py").write_text(dedent(program))
    command = [sys.executable, "-m", "coverage"]
    for step in (["run", "program.py"], ["combine", "-q"], ["report", "-m"]):
        report = subprocess.check_output([*command, *step], cwd=tmp_path, text=True, timeout=60)
    assert ["program.py", "9", "1", "89%", "7"] in [line.split() for line in report.splitlines()]
