"""Jobs' logs: bounded on the disk, and honest about each byte that they lack."""

import os
import random
import re
import subprocess
import sys

import pytest

from ralx_workers.server.log_files import LogFiles

MARKER = rb"\n?\[output (truncated|removed to make room for later logs): (\d+) bytes lost\]\n"


def whole(logs, id, most=1000):
    parts, offset = [], 0
    while (found := logs.read(id, offset, most))[0]:
        parts.append(found[0])
        offset = found[1]
    assert offset == found[1] == logs.size(id)
    return b"".join(parts)


def kept_of(logs, id, output):
    """The ranges that the log has. Each must be true, and the markers must count the rest."""
    ranges, offset = [], 0
    for at, part in enumerate(re.split(MARKER, whole(logs, id))):
        if at % 3 == 2:
            offset += int(part)
        elif at % 3 == 0 and part:
            assert part == output[offset : offset + len(part)]
            ranges.append((offset, offset := offset + len(part)))
    assert offset == len(output)
    return ranges


def on_disk(folder, pattern="*"):
    return sum(file.stat().st_size for file in folder.glob(pattern))


def text(chance, size):
    return chance.randbytes(size).hex().encode()[:size]


def test_a_log_keeps_its_start_and_its_latest_part(tmp_path):
    logs, output = LogFiles(str(tmp_path), per_job=800), text(random.Random(1), 5000)
    logs.append(2, b"")
    logs.end(2)
    assert not os.listdir(tmp_path) and logs.read(2, 0, 9) == (b"", 0)
    logs.append(1, output[:800])
    assert whole(logs, 1) == output[:800] and logs.read(1, 3, 4) == (output[3:7], 7)
    logs.append(1, output[800:])
    expected = output[:100] + b"\n[output truncated: 4200 bytes lost]\n" + output[-700:]
    assert whole(logs, 1, 7) == whole(LogFiles(str(tmp_path)), 1) == expected
    assert logs.read(1, 4000, 9) == (b"\n[output truncated: 300 bytes lost]\n", 4300)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_the_logs_of_the_jobs_that_ended_first_make_room_also_after_a_restart(tmp_path):
    logs = LogFiles(str(tmp_path), per_job=800, in_all=1000)
    for id in (1, 2, 3, 4):
        logs.append(id, b"x" * 250)
    for id in (3, 4, 1, 2):
        logs.end(id)
    logs.append(5, b"y" * 250)
    logs = LogFiles(str(tmp_path), per_job=800, in_all=1000)
    logs.end(5)
    logs.append(6, b"z" * 250)
    removed = b"[output removed to make room for later logs: 250 bytes lost]\n"
    assert [whole(logs, id) for id in (1, 2, 3, 4)] == [b"x" * 250, b"x" * 250, removed, removed]
    logs.forget(3)
    logs.keep_only([1, 3, 5])
    LogFiles(str(tmp_path)).keep_only([1, 3])
    assert {name.split(".")[0] for name in os.listdir(tmp_path)} == {"1"} and logs.size(4) == 0


def test_a_hundred_floods_share_the_bound_and_hold_no_descriptor(tmp_path):
    logs, chance = LogFiles(str(tmp_path), per_job=16_000, in_all=256_000), random.Random(2)
    outputs, descriptors = [text(chance, 15_000) for _ in range(100)], os.listdir("/proc/self/fd")
    for offset in range(0, 15_000, 1500):
        for id, output in enumerate(outputs):
            logs.append(id, output[offset : offset + 1500])
        assert on_disk(tmp_path) <= 256_000
    assert os.listdir("/proc/self/fd") == descriptors
    for id, output in enumerate(outputs):
        (start, head), (tail, end) = kept_of(logs, id, output)
        assert (start, end) == (0, 15_000) and min(head, end - tail) >= 256


@pytest.mark.parametrize("seed", range(10))
def test_any_history_keeps_the_bounds_and_the_truth(tmp_path, seed):
    chance, outputs = random.Random(seed), {}
    bounds = chance.choice([5, 80, 800]), chance.choice([7, 300, 2000])
    logs = LogFiles(str(tmp_path), *bounds)
    for _ in range(80):
        id, step = chance.randrange(8), chance.random()
        if step < 0.8:
            logs.append(id, data := text(chance, chance.randrange(min(bounds))))
            outputs[id] = outputs.get(id, b"") + data
        elif step < 0.9:
            logs.end(id)
        elif step < 0.95:
            logs.forget(id)
            outputs.pop(id, None)
            assert not list(tmp_path.glob(f"{id}.*"))
        else:
            logs = LogFiles(str(tmp_path), *bounds)
        assert on_disk(tmp_path, f"{id}.*") <= bounds[0] and on_disk(tmp_path) <= bounds[1]
        assert not logs.trouble
    for id, output in outputs.items():
        assert kept_of(logs, id, output) == kept_of(LogFiles(str(tmp_path)), id, output)


@pytest.mark.parametrize("is_link", [False, True])
def test_a_link_or_a_fifo_in_the_place_of_a_log_is_not_used(tmp_path, is_link):
    (secret := tmp_path / "secret").write_text("secret")
    logs = LogFiles(str(tmp_path))
    logs.append(1, b"one")
    (piece := tmp_path / "1.0").unlink()
    piece.symlink_to(secret) if is_link else os.mkfifo(piece)
    logs.append(1, b"two")
    assert logs.trouble
    logs.append(1, b"three")
    assert re.fullmatch(rb"\n\[3 bytes of output cannot be read: .*\]\n" + MARKER + b"three", whole(logs, 1))
    again = whole(LogFiles(str(tmp_path)), 1)
    assert again == b"\n[output truncated: 6 bytes lost]\nthree" and secret.read_text() == "secret"


def test_a_log_is_true_after_a_kill(tmp_path):
    program = """if True:
        import os, sys, threading
        from ralx_workers.server.log_files import LogFiles
        logs = LogFiles(sys.argv[1], 8000, 10_000)
        for n in range(10**6):
            if n == 20:
                threading.Timer(0.02, os.kill, (os.getpid(), 9)).start()
            for id in (1, 2, 3):
                logs.append(id, b"%09d " % n * 70)
    """
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == -9
    logs = LogFiles(str(tmp_path))
    for id in (1, 2, 3):
        output = b"".join(b"%09d " % n * 70 for n in range(logs.size(id) // 700 + 1))
        assert kept_of(logs, id, output[: logs.size(id)])[0][0] == 0
