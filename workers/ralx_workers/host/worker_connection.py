"""The host's end of one worker's pipe: its frames in, as calls on the ledger, and the answers out."""

import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import SIGKILL

from ralx_workers.data import Data
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.send_buffer import SendBuffer
from ralx_workers.limits import Limits
from ralx_workers.port import Outcome, Refused, Team
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, SpawnRequest, Wait
from ralx_workers.state.subagent_boundary import SubagentBoundary
from ralx_workers.wire import untrusted
from ralx_workers.wire.codec import Bytes, Malformed
from ralx_workers.wire.frames import (
    CARD,
    CONTROL,
    IO,
    NOTIFY,
    READ_SIZE,
    FrameReader,
    control_frame,
    read_control,
    read_outcome,
)

_LAST_READS = 256
"""More than a socket holds, yet an end to reading should something outlive the worker and go on writing."""


class WorkerConnection:
    def __init__(
        self,
        loop: EventLoop,
        ledger: Ledger,
        record: Record,
        fd: int,
        signal: Callable[[Record, int], None],
        catch_up: Callable[[Record], None],
    ) -> None:
        """`catch_up` reads the output that a worker has written so far."""
        self._ledger = ledger
        self._record = record
        self._signal = signal
        self._catch_up = catch_up
        self._fd = fd
        self._frames = FrameReader(untrusted.MAX_FRAME) if record.confined else FrameReader()
        self._unheard: deque[tuple[int, Bytes]] = deque()
        self._spawns: dict[int, Record] = {}
        self._waits: dict[int, Wait] = {}
        self._own = SubagentBoundary(ledger, record)
        peer = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self._send_buffer = SendBuffer(loop, peer, self._ready)

    def start(self, order: SpawnRequest) -> None:
        self._send(["task", self._record.slot, order.path, order.handles, self._record.grants], order.task)

    def finish(self) -> None:
        """Read all that a dead worker wrote. Only a torn last frame is lost (D3)."""
        self._send_buffer.mute()
        self._hear()
        for _ in range(_LAST_READS):
            if not self._read():
                break
        self._close()
        self._spawns.clear()
        self._waits.clear()
        self._own.finish()

    def _close(self) -> None:
        self._fd = -1
        self._frames = FrameReader()
        self._unheard.clear()
        self._send_buffer.close()

    def _send(self, message: list[Data], *tail: Bytes) -> None:
        self._send_buffer.send(*control_frame(message, *tail))

    def _ready(self, mask: int) -> None:
        self._send_buffer.flush()
        self._hear()
        if not self._send_buffer.backed_up:
            self._read()

    def _read(self) -> bool:
        """One read, so that no worker can keep the collector to itself. Says whether there may be more."""
        try:
            data = os.read(self._fd, READ_SIZE) if self._fd >= 0 else b""
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            self._close()
            return False
        self._unheard += self._frames.feed(data)
        self._hear()
        return True

    def _hear(self) -> None:
        """Act on frames only as fast as the worker takes its answers, which would otherwise pile up here."""
        ledger, record = self._ledger, self._record
        try:
            while self._unheard and not self._send_buffer.backed_up:
                kind, body = self._unheard.popleft()
                if kind in (CARD, IO):
                    record.batch.add(body, kind == IO)
                elif kind == NOTIFY:
                    ledger.inbox.notify(record.sender, record.generation, body, ledger.clock() - record.born)
                elif kind == CONTROL:
                    self._control(*read_control(body, untrusted.MAX_MESSAGE if record.confined else None))
                else:
                    raise Malformed("a bad header")
        except Malformed as fault:
            ledger.report(record, Outcome("panic", 1, f"sent a frame that cannot be read: {fault}"), b"", [])
            self._close()
            self._signal(record, SIGKILL)

    def _control(self, message: Data, tail: memoryview) -> None:
        ledger, record = self._ledger, self._record
        match message:
            case ["result", outcome, _] if record.confined:
                ledger.report(
                    record, untrusted.sanitise_outcome(read_outcome(outcome), record.cause), tail, []
                )
            case ["result", outcome, handles]:
                ledger.report(record, read_outcome(outcome), tail, _list_of(int, handles))
            case ["drop", ids]:
                ledger.drop(record, _list_of(int, ids))
            case ["adopt" | "leave" as ending, int(ask)]:
                if wait := self._waits.pop(ask, None):
                    if ending == "adopt":
                        ledger.adopt(wait)
                    ledger.leave(wait)
            case ["taken", int(ask), int(count)]:
                self._own.end(ask, count)
            case ["withdraw", int(ask)]:
                if ask in self._spawns:
                    ledger.withdraw(self._spawns[ask])
            case ["cancel" | "release" as verb, int(id)]:
                with suppress(Refused):
                    (ledger.cancel if verb == "cancel" else ledger.release)(self._find(id))
            case [str(name), int(ask), *fields]:
                try:
                    self._request(ask, [name, *fields], tail)
                except Refused as refusal:
                    self._send(["refused", ask, [], str(refusal)])
            case _:
                raise Malformed("an unknown message")

    def _request(self, ask: int, request: list[Data], tail: memoryview) -> None:
        ledger, record = self._ledger, self._record
        match request:
            case [
                "spawn" | "spawn-with-boundary" as name,
                str(label),
                bool(held),
                bool(watched),
                path,
                handles,
                None | [int(), int()] as team,
                [_, _, _] as limits,
                bytes(grant),
            ] if ask not in self._spawns:
                path, handles = _list_of(str, path), _list_of(int, handles)
                answer = partial(self._spawned, ask)
                team = Team(*team) if team else None
                order = SpawnRequest(
                    label, held, watched, record.generation, path, handles, tail, answer, team
                )
                order = order._replace(limits=_limits(limits), grant=grant, own_boundary=name != "spawn")
                self._spawns[ask] = ledger.spawn(record, self._vetted(order) if record.confined else order)
            case ["join", ids] if ask not in self._waits:
                if record.confined:
                    self._check_held(_list_of(int, ids))
                    if max(len(self._waits) + 1, len(ids)) > untrusted.MAX_WAITS:
                        raise Refused(f"a confined worker may wait for {untrusted.MAX_WAITS} others at once")
                self._waits[ask] = wait = Wait(record, partial(self._joined, ask))
                ledger.join(wait, _list_of(int, ids))
            case ["attend"] if ask not in self._waits:
                own = self._own.boundary
                wait = Wait(record, lambda *_: self._send(["answer", ask, [], own.outstanding]))
                self._waits[ask] = wait
                ledger.attend(wait, own)
            case ["outstanding"]:
                self._send(["answer", ask, [], self._own.boundary.outstanding])
            case ["take", int(newest)]:
                self._send(["answer", ask, [], self._own.lend(ask, newest)])
            case ["running"]:
                self._send(["answer", ask, [], self._own.running()])
            case ["poll", int(id)]:
                self._catch_up(target := self._find(id))
                self._report(ask, target, lambda report: report)
            case ["is-cancelled", int(id)]:
                self._send(["answer", ask, [], self._find(id).cancelled])
            case ["has-settled", int(id)]:
                self._send(["answer", ask, [], self._find(id).outcome is not None])
            case ["pid", int(id)]:
                self._send(["answer", ask, [], self._find(id).pid])
            case _:
                raise Malformed("an unknown request")

    def _find(self, id: int) -> Record:
        if self._record.confined:
            self._check_held([id])
        return self._ledger.find(id)

    def _check_held(self, ids: list[int]) -> None:
        """Ids are easy to guess, so a confined worker may name only those that it was given."""
        for id in ids:
            if id not in self._record.holds:
                raise Refused(f"this worker holds no handle of worker {id}")

    def _vetted(self, order: SpawnRequest) -> SpawnRequest:
        self._check_held(order.handles)
        if order.held or order.watched or order.team:
            raise Refused("a confined worker cannot spawn one that is held, watched or in a team")
        if order.grant and len(self._record.grants) >= untrusted.MAX_STAGES:
            raise Refused(f"grants cannot nest more than {untrusted.MAX_STAGES} deep")
        return order._replace(label=untrusted.one_line(order.label, untrusted.MAX_LABEL))

    def _spawned(self, ask: int, answer: int | Refused | None) -> None:
        self._spawns.pop(ask, None)
        if isinstance(answer, Refused):
            self._send(["refused", ask, [], str(answer)])
        else:
            self._send(["answer", ask, [answer] if answer else [], answer])

    def _joined(self, ask: int, index: int, winner: Record) -> None:
        if wait := self._waits.get(ask):
            self._report(ask, winner, lambda report: [index, winner.slot, wait.claim, report])

    def _report(self, ask: int, target: Record, wrap: Callable[[Data], Data]) -> None:
        if self._send_buffer.muted:
            return
        outcome, stdout, stderr, value, handles = target.snapshot(self._record.id)
        report = [outcome and [*outcome], len(stdout), len(stderr), target.confined]
        self._send(
            ["answer", ask, self._ledger.retain(self._record, handles), wrap(report)], stdout, stderr, value
        )


def _limits(fields: list[Data]) -> Limits:
    try:
        return Limits(*fields).checked()
    except ValueError:
        raise Malformed("not limits") from None


def _list_of(kind: type, items: Data) -> Data:
    if type(items) is not list or any(type(item) is not kind for item in items):
        raise Malformed(f"not a list of {kind.__name__}")
    return items
