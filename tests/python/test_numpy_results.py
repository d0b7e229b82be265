"""numpy's scalars and arrays in the result of a confined task."""

import tracemalloc

import numpy as np
import pytest

import ralx
from python.programs import output_of
from ralx.api import in_worker
from ralx_workers import Outcome, Refused
from ralx_workers.wire import codec, numpy_values
from ralx_workers.wire.messages import Finished
from ralx_workers.wire.pickling import Pickled, WorkerReport

RECORD = np.dtype(
    [(("title", "a"), ">i2"), ("b", "U2", (2,)), ("c", [("d", "M8[D]"), ("e", "?")])], align=True
)


@pytest.fixture
def confined():
    with ralx.Executor(2, capabilities=ralx.Grant(read=[], offline=True), preload=["numpy"]) as pool:
        yield pool


def facts(value):
    text = value[:] if isinstance(value, str | bytes) else repr(value.tolist())
    return type(value), value.dtype, repr(value.dtype), value.dtype.type, value.shape, text


def test_each_comes_back_as_it_was_and_writable(confined):
    def samples():
        kinds = [
            *"?bBhHiIlLqQefdgFDG",
            ">i4",
            ">c16",
            "M8[ns]",
            ">M8[25s]",
            "m8[as]",
            "m8[M]",
            "S3",
            "U3",
            ">U3",
        ]
        arrays = [np.arange(6).astype(kind).reshape(2, 3) for kind in kinds]
        cube, records = np.arange(24.0).reshape(2, 3, 4), np.zeros(3, RECORD)
        records["a"], records["b"] = [1, 2, 3], ["é", "\U0010ffff"]
        return [
            *arrays,
            *(array[1, 2] for array in arrays),
            *(cube.T, cube[::-1, 1:, ::2], cube.swapaxes(0, 1), np.broadcast_to(cube[0, 0], (2, 4))),
            *(np.array(7), np.empty((0, 3)), np.empty((2, 0), "U1"), np.frombuffer(b"abcd", "V2")),
            *(np.array([np.nan, -0.0, np.inf]), np.datetime64("NaT", "s"), np.timedelta64("NaT", "s")),
            *(np.str_(""), np.str_("a\0"), np.bytes_(b""), np.bytes_(b"a\0"), np.void(b"ab"), np.array([""])),
            *(records, records[::2], records[1], records[["c", "a"]], np.asarray(records.view(np.recarray))),
        ]

    back = confined.submit(lambda: {"in": [(samples(),)]}).result()["in"][0][0]
    assert [*map(facts, back)] == [*map(facts, samples())]
    assert all(each.flags.writeable and each.flags.aligned for each in back if isinstance(each, np.ndarray))
    assert confined.submit(np.ones, (2, 3), order="F").result().flags.f_contiguous


def test_through_chunks_and_nested_spawns(confined):
    assert [*map(facts, confined.map(np.arange, range(3), chunksize=2))] == [
        facts(np.arange(n)) for n in range(3)
    ]
    nested = confined.submit(lambda: ralx.spawn(np.arange, 3, 6).result() * 2)
    assert facts(nested.result()) == facts(np.array([6, 8, 10]))


def test_what_would_not_come_back_the_same_is_refused(confined):
    for make, text in [
        (lambda: np.array([1, None]), "dtype object holds Python objects"),
        (lambda: np.zeros(1, [("a", "i4"), ("b", "O")]), "holds Python objects"),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), "MaskedArray is more than an array: return its `.data`"),
        (lambda: np.zeros(1, "i4,i4").view(np.recarray), "recarray is more than an array"),
        (lambda: np.zeros(1, np.dtype("i4", metadata={"unit": "m"})), "has metadata"),
        (lambda: np.zeros(1, {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [0, 2]}), "overlap"),
        (lambda: np.zeros(3, []), "not one that numpy can make from bytes"),
        (lambda: np.zeros(2 << 20), "at most 16M"),
        (lambda: [np.zeros(1 << 20)] * 100_000, "at most 16M"),
        (lambda: np.broadcast_to(0, 1 << 50), "at most 16M"),
        (lambda: ralx.surface(np.arange(2)), "ndarray is not plain data"),
        (lambda: ralx.notify(np.int64(2)), "int64 is not plain data"),
    ]:
        assert text in str(confined.submit(make).exception())


def node(header, data=b""):
    return codec.encode(object(), lambda _: b"\0" + codec.encode(header) + data)


def record(*fields, size=8):
    return [[[name, kind, offset, None] for name, kind, offset in fields], size, False, False]


def report(body):
    return WorkerReport(Outcome("ok", 0), b"", b"", Pickled(body, {}), True, b"")


@pytest.mark.parametrize(
    ("dtype", "shape", "data"),
    [
        *[
            (name, [1], bytes(8))
            for name in ("|O", "O", "<T", "<d,<O", "<M8[0s]", "<m8[s/0]", "<U1073741826")
        ],
        *[("<d", shape, bytes(8)) for shape in ([1 << 30], [-1], [-1, -1], [1.0], [1] * 65, 1)],
        ("<d", [1], bytes(9)),
        ("<d", [1 << 32, 1 << 32], b""),
        ("<d", [0, 1 << 62, 1 << 62], b""),
        ("|S0", [1 << 30], b""),
        ("<U1", [1], b"\xff" * 4),
        (record(size=0), [1 << 40], b""),
        (record(("a", "|O", 0)), [1], bytes(8)),
        (record(("a", "<d", 1)), [1], bytes(8)),
        (record(("a", "<d", -8)), [1], bytes(8)),
        (record(("a", "<i", 0), ("a", "<i", 4)), [1], bytes(8)),
        (record(("a", ["<d", [1 << 29, 8]], 0)), [1], bytes(8)),
        (record(("a", ["|S0", [1 << 30]], 0)), [1], bytes(8)),
        (record(("a", [">U1", [2]], 0)), [1], b"\0\0\0a\0\x11\0\0"),
    ],
)
def test_a_forgery_is_refused_and_allocates_nothing(dtype, shape, data):
    forged = report(node([dtype, shape, "C"], data))
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match="cannot be loaded here"):
            forged.value(takes_numpy=True)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_forgery_fails_its_own_task_alone(confined):
    def forge(body):
        in_worker.own_port("")._host.send(Finished(Outcome("ok", 0), []), body)

    assert confined.submit(forge, node(["|B", [2], "C"], b"ab")).result().tolist() == [97, 98]
    with pytest.raises(ralx.WorkerError, match="size is not that of its shape"):
        confined.submit(forge, node(["|B", [1 << 40], "C"], b"ab")).result()
    assert confined.submit(np.float32, 2).result() == 2


def test_no_other_reader_takes_one():
    body = codec.encode([np.arange(2)], numpy_values.Writer())
    with pytest.raises(codec.Malformed):
        codec.decode(body)
    with pytest.raises(Refused, match="numpy value, which only Python code can take"):
        report(body).value()


def test_the_host_imports_numpy_only_to_open_one(tmp_path):
    program = """
        import sys, ralx
        with ralx.Session(capabilities=ralx.Grant(offline=True)) as session:
            handle = session.spawn(lambda: __import__("numpy").arange(2))
            print(session.boundary(60)[0].outcome, session.spawn(int).result(), "numpy" in sys.modules)
            print(repr(handle.result()))
    """
    assert output_of(program, tmp_path) == ["ok 0 False", "array([0, 1])"]
