"""Reaching a session's server, which is started if there is none, and judging it. Client, any thread."""

import fcntl
import os
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

from ralx_workers import system
from ralx_workers.port import Refused
from ralx_workers.text import shortage, visible
from ralx_workers.wire import handshake
from ralx_workers.wire.handshake import Handshake, Rubbish
from ralx_workers.wire.session_folder import SessionFolder, open_private, socket_address

_TRIES = 8


def connect(
    folder: SessionFolder,
    version: str,
    preload: Sequence[str],
    *,
    starts: bool = True,
    patience: float = 10.0,
) -> socket.socket | None:
    """A blocking socket whose handshake is done, or None if no server runs and `starts` is false.

    A server has `patience` seconds to answer, and twice that to start.
    """
    if not (starts or os.path.lexists(folder.path)):
        return None
    with folder.opened() as directory:
        try:
            system.require_own_proc()
            for _ in range(_TRIES):
                try:
                    if (server := _dial(directory)) is None and starts:
                        server = _start(folder, directory, version, preload, 2 * patience)
                    return server and _greeted(server, handshake.full_version(version), patience)
                except (ConnectionError, ProcessLookupError):
                    continue  # It was just leaving, or has been killed.
            why = f"its server went away {_TRIES} times in a row; see {folder.errors}"
        except Refused as refusal:
            why = str(refusal)
        except Rubbish:
            why = f"what listens at {folder.socket} is not a ralx server; remove that socket"
        except OSError as error:
            name = error.filename and os.path.join(folder.path, error.filename)
            why = shortage(error) or (f"{name}: {error.strerror}" if name else error.strerror or str(error))
    raise Refused(visible(f"cannot use the session '{folder.name}': {why}"))


def _dial(directory: int) -> socket.socket | None:
    try:
        with ExitStack() as undo:
            server = undo.enter_context(socket.socket(socket.AF_UNIX))
            server.setblocking(False)
            server.connect(socket_address(directory))
            undo.pop_all()
            return server
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except BlockingIOError:
        raise Refused("its server does not answer, and has too many clients waiting") from None
    except PermissionError as error:
        raise Refused(
            f"this process may not connect to its socket ({error.strerror}); "
            "if it is confined, run this outside the sandbox"
        ) from None


def _start(
    folder: SessionFolder, directory: int, version: str, preload: Sequence[str], patience: float
) -> socket.socket:
    from ralx_workers.client.starting import start_server

    with system.closing_fd(open_private("start.lock", os.O_RDWR, directory)) as lock:
        is_ours = system.lock_within(lock, patience)
        if server := _dial(directory):
            if is_ours:
                fcntl.flock(lock, fcntl.LOCK_UN)  # A process that the program forks may have it open too.
            return server
        if not is_ours:
            raise Refused(
                f"another process has been starting its server for {patience:g} seconds, and may be stopped; "
                f"it holds {folder.path}/start.lock"
            )
        start_server(folder, directory, lock, version, preload, patience)
    if server := _dial(directory):
        return server
    raise ConnectionResetError


def _greeted(server: socket.socket, version: str, patience: float) -> socket.socket:
    with ExitStack() as undo:
        undo.enter_context(server)
        with closing(Handshake(server)) as shake:
            try:
                _shake_hands(server, shake, version, time.monotonic() + patience)
            except TimeoutError:
                raise Refused(_why_silent(shake.pid, patience)) from None
            os.close(shake.finish())
        server.setblocking(True)
        undo.pop_all()
    return server


def _shake_hands(server: socket.socket, shake: Handshake, version: str, deadline: float) -> None:
    def receive(kind: str, count: int) -> list[str]:
        message = None
        while message is None:
            server.settimeout(max(deadline - time.monotonic(), 0.1))
            message = shake.receive()
        if message[0] == "refused" and len(message) == 2:
            raise Refused(message[1][:1000])
        if message[0] != kind or len(message) != count + 1:
            raise Rubbish
        return message[1:]

    if shake.uid != os.geteuid():
        raise Refused(f"its server belongs to another user (uid {shake.uid}); name another session")
    try:
        difference = shake.compare()
    except ProcessLookupError:
        receive("hello", 3)  # Its socket is open until its last thread ends, and that ends this wait.
        raise
    # A server that is dying is hidden too. So if this process seems the narrower one, the server says so.
    if difference and difference.narrower == "other":
        raise Refused(handshake.server_is_confined(shake.pid, difference.how))
    if difference and difference.narrower == "unknown":
        raise Refused(handshake.confined_apart(difference.how))
    theirs, python, challenge = receive("hello", 3)
    if theirs != version:
        raise Refused(
            f"its server (pid {shake.pid}, {python}) runs ralx {theirs}, and this is ralx {version}; "
            "use that ralx until its jobs end or to stop the session, or name another session"
        )
    shake.send("hello", version, shake.answer(challenge), shake.challenge())
    (answer,) = receive("welcome", 1)
    if not shake.is_proved_by(answer):
        raise Refused(handshake.server_is_confined(shake.pid, system.HIDDEN))
    if difference:
        raise Refused(handshake.client_is_confined(difference.how))


def _why_silent(pid: int, patience: float) -> str:
    if system.stat_fields(f"/proc/{pid}/stat")[:1] in ([b"T"], [b"t"]):
        return f"its server (pid {pid}) is stopped; resume it with `kill -CONT {pid}`"
    return (
        f"its server (pid {pid}) has not answered for {patience:g} seconds; "
        f"try again, or end it and its jobs with `kill {pid}`"
    )
