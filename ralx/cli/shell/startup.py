"""The login profiles and the rc file, and the settings that they leave.

Open the session as a script run does, `--capabilities` included, and call `boot` before the first prompt.
Startup files are the user's own, so `boot` lifts the session's grant while they run and then puts it back:
the prompt, the aliases and all that is typed run under it.

The command line wins over the rc. Pass `recursion_limit` if that flag was given, and prefer `--surface`
to `Settings.surface`.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ralx.checker.schemes import Scheme, of_field, of_result
from ralx.cli.shell import rc
from ralx.cli.shell.prompt_block import PromptBlock
from ralx.cli.signals import Interruptible
from ralx.host.config import Attachment
from ralx.host.session import HostSession, Result, Stdio
from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.runtime.bindings import Bindings
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import RECURSION_LIMIT
from ralx.runtime.environment import expand
from ralx.runtime.errors import Failure
from ralx.runtime.process.streams import FileSink
from ralx.runtime.values import BLOCKS, Map, Value, describe
from ralx.runtime.values.text import leaf_text
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.quoting import quoted
from ralx.syntax.source import Source
from ralx.syntax.words import RESERVED, is_name
from ralx.ui.terminal import Terminal
from ralx_workers import Born, Cause, Queued, Refused, parse_duration, system

_PROFILES = ("/etc/ral/profile", "~/.ral_profile")
_RC_FILES = ("xdg:config/ral/rc", "~/.ralrc")


@dataclass
class Settings:
    edit_mode: str = "emacs"
    bell: bool = False
    surface: str = "readline"
    value_prefix: str = "=> "
    value_color: str = "yellow"
    """One of the eight ANSI colours by name, or `none`."""
    prompt: Callable[[], str | None] = lambda: None
    """Runs the rc's prompt block, whose text may hold colour escapes. None if there is none or it fails.

    Call it on the main thread, once for each prompt, before the editor takes the terminal.
    """


def boot(
    session: HostSession,
    terminal: Terminal,
    interruptible: Interruptible,
    *,
    login: bool,
    norc: bool,
    recursion_limit: int | None = None,
    sees_all: bool = False,
) -> Settings:
    """Whatever goes wrong is reported, and the shell starts all the same. Ctrl-C stops the current file."""
    startup = _Startup(session, terminal, interruptible, sees_all)
    grant = session.shell.grant
    session.shell = session.shell._replace(grant=(), recursion_limit=RECURSION_LIMIT)
    try:
        if not norc:
            for path in _existing(_PROFILES if login else (), session):
                startup.profile(path)
            for path in _existing(_RC_FILES, session)[:1]:
                startup.rc(path)
    finally:
        limit = recursion_limit or session.shell.recursion_limit
        session.shell = session.shell._replace(grant=grant, recursion_limit=limit)
    return startup.settings


class _Startup:
    def __init__(
        self, session: HostSession, terminal: Terminal, interruptible: Interruptible, sees_all: bool
    ) -> None:
        self._interruptible = interruptible
        self._session = session
        self._sees_all = sees_all
        self._terminal = terminal
        self._has_spawned = False
        session.observe(self._notice)
        self.settings = Settings()

    def profile(self, path: str) -> None:
        if (loaded := self._load(path)) and (value := loaded[0]) is not None:
            self._terminal.warn(
                f"{path}: a profile must end in (), not in {describe(value)}; settings go in the rc file"
            )

    def rc(self, path: str) -> None:
        if not (loaded := self._load(path)) or loaded[0] is None:
            return
        record, scheme = loaded
        if mistakes := list(rc.mistakes(record)):
            self._terminal.warn(f"{path}: {'; '.join(mistakes)}; none of its settings is applied")
            return
        for warning in rc.unsupported(record):
            self._terminal.warn(f"{path}: {warning}")
        self._configure(record)
        try:
            self._reopen(record)
        except Refused as refusal:
            self._terminal.warn(f"{path}: `ceiling` and `session` are not applied: {refusal}")
        for key in ("env", "bindings", "aliases"):
            for name, value in record.get(key, {}).items():
                if problem := self._install(key, name, of_field(of_field(scheme, key), name), value):
                    self._terminal.warn(f"{path}: {key}: `{name}` is skipped: {problem}")
        if "startup" in record:
            try:
                self._run(_over("!$startup", "startup", of_field(scheme, "startup"), record["startup"]), path)
            except StaticError as refusal:
                self._terminal.warn(f"{path}: startup: {refusal.diagnostics[0].message}")

    def _configure(self, record: Map) -> None:
        settings, session = self.settings, self._session
        settings.edit_mode = record.get("edit-mode", settings.edit_mode)
        settings.bell = record.get("bell", settings.bell)
        settings.surface = record.get("surface", settings.surface)
        theme = record.get("theme", {})
        settings.value_prefix = theme.get("value-prefix", settings.value_prefix)
        settings.value_color = theme.get("value-color", settings.value_color)
        if "prompt" in record:
            settings.prompt = PromptBlock(session, self._terminal, self._interruptible, record["prompt"])
        if "recursion-limit" in record:
            session.shell = session.shell._replace(recursion_limit=record["recursion-limit"])

    def _reopen(self, record: Map) -> None:
        session, config = self._session, self._session.config
        if "ceiling" in record and not config.rules.binds_services:  # Only `--ceiling` has set that.
            limits = config.rules.limits._replace(ceiling=parse_duration(str(record["ceiling"])))
            config = config._replace(rules=config.rules._replace(limits=limits, binds_services=True))
        if "session" in record and config.attachment is None:
            config = config._replace(attachment=Attachment(record["session"], self._sees_all))
        if config is session.config:
            return
        if self._has_spawned or any(worker.is_own for worker in session.running()):
            raise Refused("a startup file has spawned a worker already; move that into `startup`")
        session.reopen(config, self._terminal.warn)

    def _notice(self, event: object) -> None:
        self._has_spawned |= isinstance(event, Queued | Born) and event.worker.is_own

    def _install(self, key: str, name: str, scheme: Scheme, value: Value) -> str | None:
        """Install one entry of `env`, `bindings` or `aliases`, or say why not."""
        session = self._session
        can_be_bound = is_name(name) and name not in RESERVED
        if key == "aliases" and isinstance(value, BLOCKS):
            return self._alias(name, scheme, value)
        if key == "env":
            if name in ("PWD", "OLDPWD"):
                return None
            session.shell = session.shell._replace(env={**session.shell.env, name: leaf_text(value)})
        elif not can_be_bound:
            return "that is not a name that can be bound"
        if can_be_bound:
            session.bindings.define(name, scheme, value)
        return None

    def _alias(self, name: str, scheme: Scheme, block: Value) -> str | None:
        """By `alias` itself, so that the block is held to the same type."""
        try:
            program = _over(f"alias {quoted(name)} $block", "block", scheme, block)
        except StaticError as refusal:
            problem = refusal.diagnostics[0].message
            return f"{problem}; write it as {{ |args| COMMAND ...$args }}, or put it under `bindings`"
        failure = self._evaluate(program, f"alias {name}").failure
        return None if failure is None else failure.message

    def _load(self, path: str) -> tuple[Value, Scheme] | None:
        """Run a file at the session's top level, and give its value if it ran to its end."""
        try:
            program = self._session.compile(Source.read(path, path))
        except OSError as error:
            self._terminal.warn(f"cannot read {path}: {error.strerror}")
        except StaticError as refusal:
            self._terminal.diagnose(refusal.diagnostics)
        else:
            self._terminal.diagnose(program.warnings, is_warning=True)
            result = self._run(program, path)
            if result.failure is None and not result.exited:
                return result.value, of_result(program.type)
        return None

    def _run(self, program: CompiledProgram, path: str) -> Result:
        result = self._evaluate(program, path)
        if result.failure is not None:
            if result.failure.cause is Cause.INTERRUPTED and os.isatty(2):
                self._terminal.verbatim("")  # The terminal has echoed `^C`.
            self._terminal.diagnose(result.failure.diagnostics())
        return result

    def _evaluate(self, program: CompiledProgram, title: str) -> Result:
        """The log gets a title and not the text, since startup files hold tokens."""
        # Piped input is the commands to come, which a startup file must not eat.
        stdio = Stdio(
            0 if os.isatty(0) else None, FileSink(1), FileSink(2), None, system.inherited_descriptors()
        )
        with self._session.turn(f"# {title}"), self._interruptible() as scope:
            return self._session.run(program, stdio, scope)


def _existing(paths: tuple[str, ...], session: HostSession) -> list[str]:
    found = []
    for path in paths:
        with suppress(Failure):  # There is no home directory.
            found.append(expand(path, session.shell.env))
    return [path for path in found if os.path.lexists(path)]


def _over(text: str, name: str, scheme: Scheme, value: Value) -> CompiledProgram:
    """A program that sees the builtins and one binding."""
    bindings = Bindings()
    bindings.define(name, scheme, value)
    return CompiledProgram(Source(text, "<rc>"), bindings, (), SIGNATURES, NATIVES)
