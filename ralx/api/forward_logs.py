"""A task's log records, on their way to the handlers of the program that submitted it.

The task gets the program's levels, and a forwarder on each logger where the program has handlers. So a record
propagates in the task, just as it would after a fork, and each handler sees it once.
"""

import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from traceback import walk_stack
from typing import Any

from ralx.api.exceptions import pickled_exception
from ralx.api.lending import Line, Ticket
from ralx_workers.wire.pickling import Pickled

_PLAIN = (str, int, float, bool, bytes, type(None))
_NO_WAY: Ticket = "", b""


def loggers(ticket: Callable[[], Ticket] | None) -> list[tuple[Any, ...]]:
    """In the program: each logger that is not as a new one would be. Another machine gets no `ticket`."""
    found = []
    for name, logger in (("", logging.root), *logging.root.manager.loggerDict.copy().items()):
        if not isinstance(logger, logging.Logger):
            continue
        handlers = logger.handlers and [
            each for each in logger.handlers if type(each) is not logging.NullHandler
        ]
        usual = logging.NOTSET if name else logging.WARNING
        if handlers or logger.level != usual or logger.disabled or not logger.propagate:
            if ticket and len(handlers) == 1 and isinstance(handlers[0], _Forwarder):
                # So the records of a task's task do not depend on the first.
                route: object = handlers[0].route
            else:
                kinds = [type(each).__qualname__ for each in handlers]
                route = (ticket() if ticket else _NO_WAY, kinds) if handlers else None
            found.append((name, int(logger.level), bool(logger.propagate), bool(logger.disabled), route))
    return found


def serve(connection: Connection) -> None:
    """In the program. The task waits for each answer, so its records come before its result."""
    while True:
        name, fields, pickled, fault = pickle.loads(connection.recv_bytes())
        for key, body in pickled.items():
            with suppress(Exception):
                fields[key] = pickle.loads(body)
        if fault:
            with suppress(Exception):
                fields["exc_info"] = _exc_info(fault, fields["exc_text"])
        try:
            _handle(logging.getLogger(name), logging.makeLogRecord(fields))
        except Exception:
            sys.excepthook(*sys.exc_info())
        connection.send_bytes(b"")


def _exc_info(body: bytes, text: str) -> tuple[object, ...]:
    """For the formatters that ignore `exc_text`. A traceback cannot travel, so the cause shows it."""
    fault = Pickled(body, {}).open()
    object.__setattr__(fault, "__cause__", Exception(f"In the worker:\n{text}"))
    return type(fault), fault, None


def _handle(logger: logging.Logger, record: logging.LogRecord) -> None:
    origin = logging.root if record.name == "root" else logging.root.manager.loggerDict.get(record.name)
    if verdict := not isinstance(origin, logging.Logger) or origin.filter(record):
        record = verdict if isinstance(verdict, logging.LogRecord) else record
        for handler in logger.handlers:
            if record.levelno >= handler.level:
                handler.handle(record)


class _Forwarder(logging.Handler):
    def __init__(self, logger: str, route: tuple[Ticket, list[str]], line: Line) -> None:
        super().__init__()
        self.route = route
        self._logger = logger
        self._line = line

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self.route[0] == _NO_WAY:
                _print_once(record)
                return
            fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
            if type(record.msg) is dict and not record.args:  # A structured formatter reads its items.
                fields["msg"] = record.msg
            pickled = {}
            if record.exc_info:
                fields["exc_text"] = record.exc_text or logging.Formatter().formatException(record.exc_info)
            for key, value in fields.items():
                if type(value) not in _PLAIN:
                    fields[key] = str(value)  # In case it cannot be pickled here, or loaded there.
                    with suppress(Exception):
                        pickled[key] = pickle.dumps(value)
            raised = record.exc_info[1] if record.exc_info else None
            fault = None if raised is None else pickled_exception(raised)
            try:
                self._line.ask(pickle.dumps((self._logger, fields, pickled, fault)))
            except ConnectionError:  # The program has left its named session, so the job's log takes it.
                _print_once(record)
        except Exception:
            self.handleError(record)


def _print_once(record: logging.LogRecord) -> None:
    if not vars(record).get("_ralx_is_printed"):
        vars(record)["_ralx_is_printed"] = True
        print(logging.Formatter(logging.BASIC_FORMAT).format(record), file=sys.stderr)


def adopt(described: list[tuple[Any, ...]]) -> None:
    """In the task."""
    lines: dict[Ticket, Line] = {}
    for name, level, propagates, is_disabled, route in described:
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.propagate, logger.disabled = propagates, is_disabled
        if route:
            logger.handlers = [_Forwarder(name, route, lines.setdefault(route[0], Line(route[0])))]
        _skip_repeated_setup(logger, route[1] if route else [])


def _skip_repeated_setup(logger: logging.Logger, kinds: list[str]) -> None:
    """A module that sets up its logger on import has done so in the program, which has had the last word."""
    add_handler, set_level, has_level = logger.addHandler, logger.setLevel, bool(logger.level)

    def add_unless_repeated(hdlr: logging.Handler) -> None:
        if type(hdlr).__qualname__ not in kinds or not _is_importing():
            add_handler(hdlr)

    def set_unless_repeated(level: int | str) -> None:
        if not has_level or not _is_importing():
            set_level(level)

    vars(logger).update(addHandler=add_unless_repeated, setLevel=set_unless_repeated)


def _is_importing() -> bool:
    frames = walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)
