"""Large arguments, `Executor.share` and a lazy `map`. Tasks are local, so that they travel by value."""

import copy
import gc
import os
import pickle
import random
import signal
import threading
import tracemalloc
import weakref
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest

import ralx
from python.programs import output_of
from ralx.api import in_worker
from ralx.api.large_pickles import LargePickles
from ralx_workers.wire.messages import Fetch

MB = 1 << 20


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("gate")
    with ralx.Executor(1, preload=["numpy"]) as pool:
        yield pool


@contextmanager
def held(pool):
    """Tasks that are submitted meanwhile stay in the queue."""
    pool.submit(Path("gate").read_text)
    with open("gate", "w"):
        yield


@contextmanager
def traced():
    """Gives a function for the bytes that were allocated meanwhile and are still in use."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def shared_files():
    links = []
    for fd in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            links.append(os.readlink(f"/proc/self/fd/{fd}"))
    return sum("ralx-shared" in link for link in links)


def test_queued_tasks_keep_one_copy_of_an_array_and_each_its_own_moment(pool):
    array = np.random.default_rng(0).random(MB)
    futures, totals = [], []
    with held(pool), traced() as in_use:
        for number in range(10):
            array[number * 100_000] = -number
            futures.append(pool.submit(lambda name, values: (name, values.sum()), "x" * number, array))
            totals.append(("x" * number, array.sum()))
        array[:] = 0
        assert in_use() < 1.5 * array.nbytes
    assert [future.result() for future in futures] == totals


def test_each_kind_of_data_is_kept_once_wherever_it_lies_and_is_freed():
    @dataclass
    class Job:
        other: object
        data: object

    noise = random.Random(0).randbytes(MB)
    rows = [{"key": at, "text": noise[at : at + 200].hex()} for at in range(1000)]
    grid = np.frombuffer(noise).reshape(256, -1)
    places = {
        "argument": lambda other, data: (len, (other, data), {}),
        "keyword": lambda other, data: (len, (), {"other": other, "data": data}),
        "chunk": lambda other, data: (len, ([(other, data), (other, data)],), {}),
        "partial": lambda other, data: (partial(len, other, data), (), {}),
        "closure": lambda a_other, data: (lambda: (a_other, data), (), {}),
        "field": lambda other, data: (len, (Job(other, data),), {}),
        "global": lambda other, data: (eval("lambda: (other, data)", {"other": other, "data": data}), (), {}),
    }
    for data in (noise, noise.hex(), grid.T, grid[:, ::2], rows, dict(enumerate(rows))):
        size = len(pickle.dumps(data))
        for name, place in places.items():
            pickles = LargePickles()
            calls = (place([f"other {at}" for at in range(length)], data) for length in range(12))
            bodies = [pickles.pack(call, "it", None).body for call in calls]
            pieces = {id(part): part for body in bodies for part in body.parts}
            assert size < sum(map(len, pieces.values())) < 5 * size, (type(data), name)
            del bodies
            assert not pickles._pieces


def test_common_objects_keep_their_identity_and_their_changes(pool):
    rows, futures = [[at] for at in range(20_000)], []
    with held(pool):
        for at in range(4):
            rows[at].append("changed")
            futures.append(pool.submit(lambda row, a, b: (row is a[0], a is b, a[:4]), rows[0], rows, b=rows))
    for at, future in enumerate(futures):
        assert future.result() == (True, True, [[n, "changed"] if n <= at else [n] for n in range(4)])


def test_what_may_travel_does_not_depend_on_the_tasks_before(pool):
    rows = [threading.Lock(), *map(str, range(20_000))]
    as_global = eval("lambda *given: (rows[0].locked(), len(rows))", {"rows": rows})
    with held(pool):
        futures = [pool.submit(as_global, *given) for given in ([], [], [rows], [rows])]
        refused = pool.submit(len, rows)
    assert isinstance(refused.exception(), pickle.PicklingError)
    assert [future.result() for future in futures] == [(False, 20_001)] * 4


def test_initargs_may_be_large_or_shared(pool):
    def keep(*given):
        os.given = given

    shared = pool.share(np.ones(MB))
    with ralx.Executor(1, initializer=keep, initargs=(shared, bytes(MB)), preload=["numpy"]) as other:
        seen = other.map(lambda array: (os.given[0] is array, array.sum(), len(os.given[1])), [shared] * 2)
        assert list(seen) == [(True, MB, MB)] * 2
        assert other.submit(lambda: os.given[0].sum()).result() == MB


def test_a_shared_object_arrives_anywhere_and_each_task_has_its_own_copy(pool):
    def overwrite(values):
        before = values.sum()
        values[:] = 7
        address = values.ctypes.data
        for line in Path("/proc/self/maps").read_text().splitlines():
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if start <= address < end:
                return before, values.flags.aligned, "ralx-shared" in line
        return None

    def crash_once(values):
        if not os.path.exists("crashed"):
            values[:] = 7
            Path("crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return values.sum()

    array = np.ones(MB)
    large, middle, small = pool.share(array), pool.share(np.ones(20_000)), pool.share(np.ones(3))
    array[:] = 0
    assert list(pool.map(overwrite, [large, large, middle, middle, small])) == [
        *[(MB, True, True)] * 2,
        *[(20_000, True, False)] * 2,
        (3, True, False),
    ]
    assert pool.with_options(retries=1, backoff=0).submit(crash_once, large).result() == MB
    assert list(pool.map(len, [large, small, large], chunksize=2)) == [MB, 3, MB]

    outer = pool.share({"inner": large, "function": lambda: 5, "text": "é" * MB})
    future = pool.submit(
        lambda box, key: (
            box[0]["a"]["inner"] is key is large,
            box[0]["a"]["function"](),
            box[0]["a"]["text"],
        ),
        [{"a": outer}],
        key=copy.deepcopy(large),
    )
    assert future.result() == (True, 5, "é" * MB)
    assert pool.submit(lambda none: none, pool.share(None)).result() is None


def test_a_shared_function_does_not_bring_back_an_old_global(pool):
    names = {"scale": 3}
    names["shared"] = pool.share(eval("lambda: scale", names))
    names["scale"] = 5
    assert pool.submit(eval("lambda: (shared(), scale)", names)).result() == (5, 5)
    assert pool.submit(lambda function: function(), names["shared"]).result() == 3


def test_every_layout_of_a_shared_array_is_mapped_and_arrives_as_it_was(pool):
    def look(arrays):
        def address(array):
            return np.asarray(array).ctypes.data

        [mapping] = [
            line for line in Path("/proc/self/maps").read_text().splitlines() if "ralx-shared" in line
        ]
        start, end = (int(edge, 16) for edge in mapping.split()[0].split("-"))
        return [(start <= address(each) < end, describe(each)) for each in arrays]

    def describe(each):
        array = np.asarray(each)
        return type(each), array.dtype, array.shape, array.flags.fnc, crc32(array.tobytes())

    grid = np.arange(60_000).reshape(200, 300)
    dates = grid.astype("M8[s]")
    arrays = [grid, grid.T, grid[:, ::2], grid[::-1], dates, dates.T, grid.view("i8,m8[s]").view(np.recarray)]
    arrays += [np.broadcast_to(grid[0], grid.shape), memoryview(grid.tobytes())]
    assert pool.submit(look, pool.share(arrays)).result() == [(True, describe(each)) for each in arrays]
    masked = np.ma.masked_less(grid, 5)
    assert pool.submit(np.ma.count_masked, pool.share(masked)).result() == 5


def test_a_confined_task_takes_large_and_shared_arguments(pool):
    def task(shared, copied):
        shared[0] = 2
        with suppress(PermissionError):
            Path("forbidden").touch()
        return float(shared.sum()), len(copied)

    shared, confined = pool.share(np.ones(MB)), pool.with_options(capabilities="read-only")
    assert list(confined.map(task, [shared] * 2, [bytes(MB)] * 2)) == [[MB + 1, MB]] * 2
    assert not os.path.exists("forbidden")


def test_a_worker_is_given_each_attachment_only_once(pool):
    def ask_again(data):
        in_worker.own_port("the test")._host.send(Fetch(0))

    confined = pool.with_options(capabilities="read-only")
    assert "an attachment that the task does not have" in str(
        confined.submit(ask_again, bytes(MB)).exception()
    )
    assert pool.submit(len, bytes(MB)).result() == MB


def test_a_shared_object_is_freed_with_its_reference_and_its_last_task(pool):
    with held(pool):
        reference = pool.share(np.ones(MB))
        futures = [pool.submit(len, reference), pool.submit(len, reference)]
        assert futures[1].cancel()
        del reference
        assert shared_files() == 1
    assert futures[0].result() == MB
    assert shared_files() == 0


def test_misuse_of_share_is_explained(pool):
    reference = pool.share([1])
    with pytest.raises(pickle.PicklingError, match="the object to share cannot be sent to another process"):
        pool.share(item for item in ())
    with pytest.raises(TypeError, match=r"<shared list> can be pickled only by a ralx\.Executor"):
        pickle.dumps(reference)
    with (
        ralx.Session() as session,
        pytest.raises(RuntimeError, match="only be given to a task of an executor"),
    ):
        session.spawn(len, reference)
    pool.shutdown()
    with pytest.raises(RuntimeError, match="cannot share an object after shutdown"):
        pool.share([1])


def test_there_may_be_more_shared_objects_than_descriptors(tmp_path):
    code = """
        import resource, ralx
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 64))
        with ralx.Executor(1) as pool:
            references = [pool.share(bytes([n]) * 2**20) for n in range(70)]
            print(pool.submit(lambda each: [data[-1] for data in each], references).result())
    """
    assert output_of(code, tmp_path) == [str([*range(70)])]


def test_map_with_a_buffer_reads_only_so_far_ahead(pool):
    for chunksize, after_three in ((1, 5), (2, 8)):
        numbers = count()
        results = pool.with_options(timeout=60).map(str, numbers, buffersize=2, chunksize=chunksize)
        gc.collect()
        assert list(islice(results, 3)) == ["0", "1", "2"]
        assert next(numbers) == after_three
        results.close()
    assert list(pool.map(pow, range(4), count(), buffersize=2)) == [1, 1, 4, 27]
    assert list(pool.map(str, [], buffersize=2)) == list(pool.map(str, buffersize=2)) == []
    for size, kind in ((0, ValueError), (-1, ValueError), (2.0, TypeError), ("2", TypeError)):
        with pytest.raises(kind, match="buffersize must be"):
            pool.map(str, count(), buffersize=size)
    with held(pool), pytest.raises(TimeoutError):
        next(pool.map(os.mkdir, (f"made-{n}" for n in count()), buffersize=2, timeout=0.01))
    assert pool.submit(os.listdir).result() == ["gate"]


def test_map_lets_go_of_a_result_once_it_is_consumed(pool):
    for chunksize in (1, 3):
        results = pool.map(lambda n: {n}, range(3), chunksize=chunksize)
        first = weakref.ref(next(results))
        pool.submit(int).result()  # The thread that completes futures has moved on.
        assert first() is None
        assert list(results) == [{1}, {2}]
