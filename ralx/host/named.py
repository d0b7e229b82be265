"""Attaching to a named session. This does not import the runtime, which only the session's workers need."""

import socket
from typing import TYPE_CHECKING, Any

import ralx
from ralx.host.preload import RUNTIME_MODULES
from ralx.library.families import FAMILIES
from ralx_workers import WorkerInfo
from ralx_workers.client.connect import connect
from ralx_workers.wire.session_folder import SessionFolder

if TYPE_CHECKING:
    from ralx_workers.client.named_session import NamedSession

_PRELOAD = (*RUNTIME_MODULES, *FAMILIES, "ralx.host.command_job", "ralx.api.in_worker", "ralx.api.handle*")
"""Whoever starts the server cannot know what later front ends will run, so this is everything."""


def attach(name: str, **options: Any) -> "NamedSession":
    """The options are `NamedSession`'s, of which `warn` is required. It raises `Refused`."""
    from ralx_workers.client.named_session import NamedSession

    return NamedSession(SessionFolder.named(name), ralx.__version__, _PRELOAD, **options)


def keep_server(name: str) -> socket.socket:
    """Start the server if there is none, with no thread. It stays while this socket is open."""
    server = connect(SessionFolder.named(name), ralx.__version__, _PRELOAD)
    assert server is not None
    return server


def known_jobs(session: "NamedSession") -> list[WorkerInfo]:
    """Oldest first. One that ends between the two questions is in both answers, and never in neither."""
    by_id = {job.id: job for job in (*session.running(), *session.finished())}
    return [job for _, job in sorted(by_id.items())]
