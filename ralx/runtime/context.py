"""Everything that a running computation sees besides its bindings: ral's dynamic context."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from ralx.runtime.handlers import HandlerSet
from ralx.runtime.process.streams import KeptSink, Sink, chunks
from ralx.runtime.values import Map, Variant
from ralx.runtime.values.text import to_bytes
from ralx_workers import Cancellation, Cause, Port

if TYPE_CHECKING:
    from ralx.runtime.terminal.foreground import Foreground
    from ralx_workers.sandbox.policy import Grant
else:
    Grant = tuple  # A quoted name in a `NamedTuple` would have each process start Python's compiler.

RECURSION_LIMIT = 100_000


class ShellState(NamedTuple):
    """The part of a context that a later run, a pipeline stage or a worker starts from."""

    cwd: str
    env: Mapping[str, str]
    args: tuple[str, ...] = ()
    recursion_limit: int = RECURSION_LIMIT
    handlers: tuple[HandlerSet, ...] = ()
    loading: tuple[str, ...] = ()
    """The modules being loaded, outermost first."""
    grant: Grant = ()
    run: str = ""
    """A random name for the run. Each worker adds one for its job and one for its attempt, after slashes."""
    env_set: Mapping[str, str] = {}
    """The part of `env` that the script has set. Only this goes to another machine."""
    is_remote: bool = False
    """This is one of a cluster's machines, where `cwd` may not exist."""


class Remarks(NamedTuple):
    """Where a run's warnings go, whatever it redirects, and which it has no need to consider again."""

    sink: Sink
    made: set[object]


class Context:
    """One thread's evaluation state. Scoped forms replace a field, and put it back when they end."""

    __slots__ = (
        *ShellState._fields,
        "depth",
        "limit",
        "port",
        "scope",
        "stderr",
        "stdin",
        "stdout",
        "trail",
        "terminal",
        "is_stage",
        "inherited",
        "remarks",
    )

    def __init__(
        self,
        shell: ShellState,
        port: Port,
        scope: Cancellation,
        stdin: int | None,
        stdout: Sink,
        stderr: Sink,
    ) -> None:
        self.cwd, self.env, self.args, self.recursion_limit, self.handlers = shell[:5]
        self.loading, self.grant, self.run, self.env_set, self.is_remote = shell[5:]
        self.port = port
        self.scope = scope
        self.stdin = stdin
        self.stdout = stdout
        self.stderr = stderr
        self.remarks = Remarks(stderr, set())
        self.trail: list[Map] | None = None
        """The open audit trail, if there is one."""
        self.terminal: Foreground | None = None
        """The terminal that this run's commands may take over, if there is one."""
        self.is_stage = False
        self.inherited: tuple[int, ...] = ()
        """The descriptors above 2 that ralx was given, and that this run may name and hand on."""
        self.depth = 0
        """The depth of the builtin that was called last."""
        self.limit = -1
        """How deep calls go unchecked: see `calls`. It starts at -1, so the first call measures the stack."""
        scope.subscribe(self._interrupt)

    def shell(self) -> ShellState:
        return ShellState(*[getattr(self, name) for name in ShellState._fields])

    def set_limit(self, limit: int) -> None:
        self.limit = limit
        if self.scope.cause is not None:
            self.limit = -1

    def _interrupt(self, _: Cause) -> None:
        self.limit = -1

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Run a cleanup: a cancellation that came before does not stop it, but a further one does."""
        outer, limit = self.scope, self.limit
        with outer.for_cleanup() as self.scope:
            try:
                yield
            finally:
                self.scope = outer
                self.set_limit(limit)

    def write(self, data: bytes) -> None:
        self.stdout.write(data, self.scope)

    def write_text(self, text: str) -> None:
        self.stdout.write(to_bytes(text), self.scope)

    def warn(self, message: str) -> None:
        self.stderr.write(to_bytes(f"{message}\n"), self.scope)

    def remark(self, line: str, sink: Sink) -> None:
        """A warning that must be seen. A worker's own stream may never be shown, so it is a card too."""
        if isinstance(sink, KeptSink):
            self.port.surface(Variant("text", {"spans": [{"role": "warn", "text": line}]}))
        sink.write(to_bytes(f"{line}\n"), self.scope)

    def read(self) -> Iterator[bytes]:
        """Standard input, in chunks, to its end."""
        with self.reading(self.stdin):
            yield from chunks(self.stdin, self.scope)

    def reading(self, fd: int | None) -> AbstractContextManager[None]:
        """Wrap each read of a descriptor in this, since it may be a terminal that another stage holds."""
        return nullcontext() if self.terminal is None or fd is None else self.terminal.reading(fd)
