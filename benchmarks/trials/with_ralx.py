"""ralx, through `Session` and `Executor`. A session has had one worker before any clock starts."""

import json
import select
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import ralx
from ralx_workers.system import open_process
from trials import gauges, tasks

PRELOAD = [tasks.__name__]


@contextmanager
def _session(preload=PRELOAD, **settings):
    with ralx.Session(preload=preload, **settings) as session:
        session.spawn(tasks.echo, 0).result()
        yield session


def _value(session, code):
    run = session.run(code)
    assert run.status == 0, run.error
    return run.value


def _crowd(session, count):
    handles = [session.spawn(tasks.idle, "roll") for _ in range(count)]
    if count:
        gauges.all_idle("roll", count)
    return handles


def _settled(pid, poll):
    """Wait without awaiting. Polling starts only once the process has ended, as it would disturb the host."""
    with suppress(ProcessLookupError):
        select.select([open_process(pid)], [], [], tasks.PATIENCE)
    gauges.until(poll)


def spawns(count, *preload):
    with _session([*PRELOAD, *preload]) as session:
        return gauges.one_at_a_time(lambda number: session.spawn(tasks.echo, number).result(), count)


def batch(count, width, *preload):
    """This includes the start and the shutdown of the executor."""
    began = time.perf_counter()
    with ralx.Executor(width, preload=[*PRELOAD, *preload]) as pool:
        assert list(pool.map(tasks.echo, range(count))) == list(range(count))
    return {"time": time.perf_counter() - began}


def idle(count):
    with _session() as session:
        _crowd(session, count)
        return gauges.pss_each(count)


def idle_blocks(count):
    """Each worker waits for a `sleep` command, whose own memory is left out."""
    with ralx.Session() as session:
        _value(session, f"each {{ |_| spawn {{ sleep {tasks.PATIENCE} }} }} !{{range 0 {count}}}")
        gauges.until(lambda: sum(each.name() == "sleep" for each in gauges.descendants()) == count, 0.2)
        return gauges.pss_each(count)


def notice(others):
    """From a worker's last statement to the return of the `boundary` that was waiting: the median of 50."""
    delays = []
    with _session() as session:
        _crowd(session, others)
        for _ in range(50):
            session.spawn(tasks.end_soon, ralx.surface)
            [turn] = session.boundary(tasks.PATIENCE)
            delays.append(time.monotonic() - turn.cards[0])
            assert turn.notice == "[spawn 'end_soon' finished]"
    return {"time": median(delays)}


def values(count):
    """From the spawn until a poll finds the worker settled, and so its batch in the inbox, still encoded.

    `handed` goes on until `boundary` has decoded the values, made cards of them and returned them.
    """
    with _session() as session:
        began = time.perf_counter()
        handle = session.spawn(tasks.report, ralx.surface, count)
        _settled(handle.pid, handle.poll)
        inbox = time.perf_counter()
        [turn] = session.boundary()
        handed = time.perf_counter()
    assert turn.cards == [tasks.reading(step) for step in range(count)]
    return {"time": inbox - began, "handed": handed - began}


def block_values(count):
    """As `values`, from a block, where each record needs a tag. The event log gives the worker's pid."""
    step = "{ |n| surface `reading [loss: 0.25, name: train, step: $n] }"
    with _session(events="log") as session:
        began = time.perf_counter()
        _value(session, f"let h = spawn {{ each {step} !{{range 0 {count}}} }}")
        records = map(json.loads, Path("log").read_text().splitlines())
        pids = [record["pid"] for record in records if record["kind"] == "born"]
        _settled(pids[-1], lambda: _value(session, "is-done $h"))
        elapsed = time.perf_counter() - began
        [turn] = session.boundary()
    assert [card["payload"] for card in turn.cards] == [tasks.reading(step) for step in range(count)]
    return {"time": elapsed}


def result(size):
    with _session() as session:
        began = time.perf_counter()
        value = session.spawn(tasks.blob, size).result()
        elapsed = time.perf_counter() - began
    assert value == tasks.blob(size)
    return {"time": elapsed}


def live(count):
    """Seconds a worker, to have all running at once, cancel them, and receive every notice."""
    with _session() as session:
        began, turns = time.perf_counter(), []
        for handle in _crowd(session, count):
            handle.cancel()
        while more := session.boundary(tasks.PATIENCE):
            turns += more
        elapsed = time.perf_counter() - began
    assert [turn.notice for turn in turns] == ["[spawn 'idle' was cancelled]"] * count
    return {"time": elapsed / count}


def many(count, width):
    """Seconds an item of one `par`."""
    with _session() as session:
        began = time.perf_counter()
        assert _value(session, f"par {{ |n| $n }} !{{range 0 {count}}} {width}") == list(range(count))
        return {"time": (time.perf_counter() - began) / count}


def graph(count, width):
    """Seconds a job, from the first spawn to the last notice. Each needs two of a layer of ten before it."""
    job = "{ |n| spawn [needs: [$above[$n], $above[$[($n + 1) % 10]]]] { $n } }"
    layer = f"{{ |above _| map {job} !{{range 0 10}} }}"
    with _session(max_workers=width) as session:
        began, turns = time.perf_counter(), []
        first = "!{map { |n| spawn [] { $n } } !{range 0 10}}"
        _value(session, f"let _ = fold {layer} {first} !{{range 1 {count // 10}}}")
        while more := session.boundary(tasks.PATIENCE):
            turns += more
        elapsed = time.perf_counter() - began
    assert [turn.outcome for turn in turns] == ["ok"] * count
    return {"time": elapsed / count}


def dependent():
    """From a need's last statement to its dependent's first: the median of 50."""
    delays = []
    with _session() as session:
        for _ in range(50):
            need = session.spawn(tasks.end_soon, ralx.surface)
            began = session.spawn(time.monotonic, needs=need).result()
            need.result()
            delays.append(began - need.cards[0])
    assert min(delays) > 0
    return {"time": median(delays)}


def beside_bindings(count, megabytes):
    """Seconds for a spawn and await, in a session that holds bindings of 1 MB each."""
    step = "{ |n| !{await !{spawn { $n }}}[value] }"
    with _session() as session:
        for number in range(megabytes):
            session.bind(f"unused{number}", [f"{number}-{line}".ljust(1000) for line in range(1000)])
        _value(session, f"map {step} [0]")
        began = time.perf_counter()
        assert _value(session, f"map {step} !{{range 0 {count}}}") == list(range(count))
        return {"time": (time.perf_counter() - began) / count}
