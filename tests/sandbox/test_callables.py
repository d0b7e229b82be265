"""Python callables as workers, confined or not. Tasks are local functions, so that they travel by value."""

import json
import os
import pickle
import time
from pathlib import Path

import pytest

import ralx
from ralx.api import in_worker
from ralx.host import cards
from ralx.ui.cards import card_lines
from ralx_workers.data import Variant
from ralx_workers.results import Surfaced
from ralx_workers.wire.frames import CONTROL, HEADER
from ralx_workers.wire.handles import WorkerHandle
from ralx_workers.wire.messages import Finished


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ralx.Session(events="events.jsonl") as session:
        yield session


def test_it_runs_where_the_caller_now_is_and_delivers_once(session, tmp_path, monkeypatch):
    def task():
        ralx.surface({"n": 1})
        return os.getcwd(), os.environ["COLOUR"], os.getpid()

    session.spawn(int).result()
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.chdir("/")
    handle = session.spawn(task)
    assert handle.result() == ("/", "red", handle.pid)
    assert (handle.poll(), handle.cards, session.boundary()) == ("ok", [{"n": 1}], [])


def test_an_exception_comes_back_as_itself_or_as_a_stand_in(session):
    class Odd(Exception):
        def __reduce__(self):
            return int, ("not a number",)

    def odd():
        fault = Odd("odd")
        fault.source = (n for n in ())
        raise fault

    with pytest.raises(ZeroDivisionError) as caught:
        session.spawn(lambda: 1 / 0).result()
    assert "1 / 0" in caught.value.__cause__.traceback
    with pytest.raises(ralx.WorkerError, match="Odd: odd"):
        session.spawn(odd).result()


@pytest.mark.parametrize("capabilities", [(), "read-only"])
def test_stopping_unwinds(session, capabilities):
    def task():
        try:
            ralx.notify("up")
            time.sleep(20)
        finally:
            ralx.surface("unwound")

    handle = session.spawn(task, capabilities=capabilities)
    assert session.boundary(20)[0].cards == ["up"]
    with pytest.raises(TimeoutError):
        handle.result(0)
    handle.cancel()
    assert session.boundary(20) == [ralx.Turn("[spawn 'task' was cancelled]", "task", "err", ["unwound"])]
    session.spawn(time.sleep, 20, timeout=0.1, capabilities=capabilities)
    assert session.boundary(20)[0].notice == "[spawn 'sleep' timed out after 0.1s]"


def test_confinement_precedes_unpickling_and_binds_nested_spawns(session, tmp_path):
    class Early:
        def __reduce__(self):
            return os.mkdir, ("made",)

    def nested(capabilities):
        ralx.spawn(ralx.surface, "inner").result()
        return ralx.spawn(os.mkdir, "made", capabilities=capabilities).result()

    for task in ((id, Early()), (nested, ()), (nested, "workspace")):
        handle = session.spawn(*task, capabilities="read-only")
        with pytest.raises(ralx.WorkerError, match="PermissionError"):
            handle.result()
    assert (handle.cards, session.boundary()) == (["inner"], [])
    assert not (tmp_path / "made").exists()


def test_a_confined_worker_has_no_flags_and_only_its_own_handles(session):
    def guess(id):
        port = in_worker.own_port("")
        port.poll(WorkerHandle(id, port._host.owner))

    other = session.spawn(lambda: "secret")
    with pytest.raises(ralx.WorkerError, match="holds no handle"):
        session.spawn(guess, other._worker.id, capabilities="offline").result()
    assert session.spawn(other.result, capabilities="offline").result() == "secret"
    maps = Path("/proc/self/maps").read_text
    assert "ralx-joined" in session.spawn(maps).result()
    assert "ralx-joined" not in session.spawn(maps, capabilities="offline").result()


@pytest.mark.parametrize("cause", [None, 3])
@pytest.mark.parametrize("kind", ["ok", "err"])
def test_a_forged_pickle_is_never_loaded(session, tmp_path, kind, cause):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    def forge(body):
        detail = {"type": "E", "message": "", "traceback": "", "pickle": body}
        in_worker.own_port("")._host.send(
            Finished([kind, 1 << 99, "a\n\ud800", cause, 9, detail, 3], []), body
        )

    handle = session.spawn(forge, pickle.dumps(Trap()), capabilities="read-only")
    [turn] = session.boundary(20)
    assert turn.notice.isprintable() and "cancelled" not in turn.notice
    for awaiter in (handle, session.spawn(handle.result)):
        with pytest.raises(ralx.WorkerError):
            awaiter.result()
    assert not (tmp_path / "made").exists()


def test_what_is_oversized_or_not_plain_fails_that_worker_alone(session):
    def spawn(task):
        return session.spawn(task, capabilities="offline")

    header = HEADER.pack(CONTROL, 1 << 30)
    with pytest.raises(ralx.WorkerError, match="frame that cannot be read"):
        spawn(lambda: in_worker.own_port("")._host.write(header)).result()
    with pytest.raises(ralx.WorkerError, match="only plain data, and a value of type set"):
        spawn(set).result()
    handle = spawn(lambda: ralx.surface(10**5000))
    assert handle.result() is None and handle.cards[0]["tag"] == "unreadable"


def test_a_confined_worker_has_a_bounded_family_and_tame_labels(session):
    def breed():
        return [ralx.spawn(int, label="a\n" * 5000) for _ in range(100)]

    with pytest.raises(ralx.WorkerError, match="may have 64 others"):
        session.spawn(breed, capabilities="offline").result()
    labels = []
    while turns := session.boundary(20):
        labels += [turn.label for turn in turns]
    assert len(labels) == 64
    assert all(label.isprintable() and len(label) == 200 for label in labels)


def test_a_nested_grant_narrows_further(session):
    Path("here.ral").write_text("return [fs: [read: [`cwd .], write: [`cwd .]]]")

    def task():
        os.mkdir("outer")
        ralx.spawn(os.mkdir, "inner", capabilities="read-only").result()

    with pytest.raises(ralx.WorkerError, match=r"PermissionError.*inner"):
        session.spawn(task, capabilities="here.ral").result()
    assert Path("outer").exists()


def test_imports_work_or_name_the_missing_entry(session, tmp_path, monkeypatch):
    (own := tmp_path / "own").mkdir()
    (own / "mine.py").write_text("N = 7")
    monkeypatch.syspath_prepend(own)
    Path("none.ral").write_text("return [fs: [read: []]]")
    Path("own.ral").write_text(f"return [fs: [read: [`absolute '{own}']]]")

    def task():
        return __import__("colorsys").__name__, __import__("mine").N

    assert session.spawn(task, capabilities="own.ral").result() == ["colorsys", 7]
    with pytest.raises(ralx.WorkerError, match=f"cannot read {own}: add it"):
        session.spawn(task, capabilities="none.ral").result()


@pytest.mark.parametrize(
    "odd", [float("nan"), float("inf"), -float("inf"), 10**400], ids=lambda n: str(n)[:4]
)
@pytest.mark.parametrize("field", ["value", "max"])
def test_a_measure_that_cannot_be_drawn_is_a_plain_line_and_valid_json(tmp_path, field, odd):
    value = Variant("measure", {"label": "loss", "value": 0.5, "max": 1.5} | {field: odd})
    card = cards.decode(Surfaced(None, value))
    [[_, (_, text)]] = card_lines(card, 80)
    assert text.startswith("`measure [label: loss") and str(odd) in text
    with ralx.Session(events=tmp_path / "log") as session:
        session.spawn(ralx.surface, value).result()
    records = [
        json.loads(line, parse_constant=pytest.fail) for line in (tmp_path / "log").read_text().splitlines()
    ]
    [logged] = [record["value"]["payload"] for record in records if record["kind"] == "card"]
    assert logged[field] == (odd if isinstance(odd, int) else None)
