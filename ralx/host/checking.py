"""Checking a script and the modules that it names, for `--check` and `ralx ci`. Nothing is run."""

import os
from contextlib import suppress
from typing import NamedTuple

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.core import bound_by
from ralx.checker.loads import Load, handled, loads
from ralx.checker.outline import Outline
from ralx.checker.schemes import Site
from ralx.host.session import HostSession
from ralx.library import modules
from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.runtime import environment
from ralx.runtime.bindings import Bindings
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import Failure
from ralx.runtime.files import readable
from ralx.runtime.handlers import HandlerSet
from ralx.runtime.paths import absolute, folded
from ralx.runtime.values import List, Value, Variant
from ralx.runtime.values.text import to_text
from ralx.runtime.values.type_check import check_exports
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source
from ralx_workers import Cancellation

_ANYWHERE = ""
"""The working directory, where only a run could tell it."""


class Findings(NamedTuple):
    errors: list[Diagnostic]
    warnings: list[Diagnostic]


def check_script(session: HostSession, source: Source) -> Findings:
    try:
        program = session.compile(source)
    except StaticError as refusal:
        return Findings(list(refusal.diagnostics), [])
    errors, warnings = check_modules(session, source, program.body)
    return Findings(errors, [*program.warnings, *warnings])


def check_modules(session: HostSession, source: Source, body: core.Sequence) -> Findings:
    """What is wrong with the modules of a script that has passed its own check."""
    check = _Check(session)
    file = os.path.realpath(source.name) if source.is_file else ""
    check.programs[file] = body
    check.follow(source, body, session.bindings, session.shell._replace(loading=(file,)))
    return check.findings


class _Computed(Exception):
    """Only a run could tell a value."""


class _Check:
    def __init__(self, session: HostSession) -> None:
        self.findings = Findings([], [])
        self.programs: dict[str, core.Sequence | None] = {}
        """Each file that has been checked, with None for one that has errors."""
        self._session = session
        self._handled: dict[str, Value] = {}
        self._depth = 0

    def follow(self, source: Source, body: core.Sequence, outer: Bindings, shell: ShellState) -> None:
        """Check what a program loads. `shell.loading` has the files that are surely loading, then its own."""
        outline = Outline(body)
        self._handled.update(dict.fromkeys(handled(outline)))
        # A file is followed once, and a cycle shows only along loads that are certain.
        for load in sorted(loads(outline), key=lambda load: (load.may_be_harmless, not load.is_certain)):
            known, programs = len(self.findings.errors), dict(self.programs)
            place = source.locate(load.path.span)
            try:
                path = _constant(load.path, shell)
            except (_Computed, Failure):
                continue
            try:
                with Cancellation() as scope:
                    cx = self._session.context(shell, scope)
                    _enter(cx, load, path)
                    self._load(cx, load, path, _visible(body, load, outer))
            except _Computed:
                message = f"{path} was not checked: a computed directory or grant decides what `use` reads"
                self.findings.warnings.append(Diagnostic("P0034", message, place, "check that file by name"))
            except modules.NoSuchModule as missing:
                message = f"{path} was not checked: there is no such file yet"
                self.findings.warnings.append(Diagnostic("P0033", message, place, missing.hint))
            except Failure as failure:
                self.findings.errors.append(Diagnostic("R0001", f"use: {failure}", place, failure.hint))
            except OSError as error:
                message = f"use: cannot read {path}: {error.strerror}"
                self.findings.errors.append(Diagnostic("R0001", message, place))
            if load.may_be_harmless and self.findings.errors[known:]:
                self.findings.warnings.extend(self.findings.errors[known:])
                del self.findings.errors[known:]
                self.programs = programs  # Where another `use` names the module, its errors count.

    def _load(self, cx: Context, load: Load, path: str, bindings: Bindings) -> None:
        file = modules.find(cx, path, cx.loading[-1])
        loading = cx.loading if load.is_certain else ()
        modules.check_nesting(file, loading, self._depth + 1)
        with readable(cx, file) as held:
            name = file.removeprefix(self._session.shell.cwd.rstrip("/") + "/")
            source = None if file in self.programs else Source.read(held, name)
        if source is not None:
            self.programs[file] = None
            try:
                program = CompiledProgram(source, bindings, (HandlerSet(self._handled),), SIGNATURES, NATIVES)
            except StaticError as refusal:
                self.findings.errors.extend(refusal.diagnostics)
                return
            self.programs[file] = program.body
            self.findings.warnings.extend(modules.warnings_of(program))
            self._depth += 1
            self.follow(source, program.body, bindings, cx.shell()._replace(loading=(*loading, file)))
            self._depth -= 1
        if module := self.programs[file]:
            _check_exports(load.use.site, module, cx.scope)


def _enter(cx: Context, load: Load, path: str) -> None:
    """Give the context the directory, search path and grant that the `use` will run under."""
    for option, term in load.setting:
        if option == "dir":
            outer, cx.cwd = cx.cwd, _ANYWHERE
            with suppress(_Computed):
                directory = environment.expand(to_text(_constant(term, cx.shell()), cx.scope), cx.env)
                if outer or os.path.isabs(directory):
                    cx.cwd = outer
                    cx.cwd = folded(absolute(cx, directory))
        elif option == "fs":
            from ralx.runtime.grants.decode import decode

            if cx.cwd == _ANYWHERE:
                raise _Computed
            cx.grant += (decode({"fs": _constant(term, cx.shell())}, "its grant", cx.cwd, cx.env),)
        elif isinstance(term, core.RecordOf) and (search := dict(term.fields).get("RAL_PATH")):
            cx.env = {**cx.env, "RAL_PATH": ""}
            with suppress(_Computed):
                cx.env = {**cx.env, "RAL_PATH": to_text(_constant(search, cx.shell()), cx.scope)}
    if cx.cwd == _ANYWHERE:
        if not cx.loading[-1] and not os.path.isabs(environment.expand(path, cx.env)):
            raise _Computed
        places = filter(os.path.isabs, cx.env.get("RAL_PATH", "").split(":"))
        cx.env = {**cx.env, "RAL_PATH": ":".join(places)}


def _constant(term: core.Term | None, shell: ShellState) -> Value:
    match term:
        case core.Const():
            return term.value
        case core.Force(value=core.Builtin(name="home")):
            return environment.home(shell.env)
        case core.Interpolate():
            return "".join(to_text(_constant(part, shell), Cancellation()) for part in term.parts)
        case core.ListOf():
            return List([_constant(item, shell) for item in term.items])
        case core.RecordOf(base=None):
            return {label: _constant(value, shell) for label, value in term.fields}
        case core.Tagged(payload=core.Term()):
            return Variant(term.tag, _constant(term.payload, shell))
    raise _Computed


def _top_level(body: core.Sequence) -> list[tuple[core.Term, core.Binder]]:
    return [(statement, binder) for statement in body.statements for binder in bound_by(statement)]


def _visible(body: core.Sequence, load: Load, outer: Bindings) -> Bindings:
    """A module can read what its loader has bound so far. A block may load it after later bindings too."""
    bindings = Bindings(outer)
    for statement, binder in _top_level(body):
        is_earlier = statement.span.end <= load.use.span.start
        if is_earlier or not (load.is_certain or binder.name in bindings.schemes):
            bindings.define(binder.name, binder.scheme, None)
    return bindings


def _check_exports(site: Site, module: core.Sequence, scope: Cancellation) -> None:
    """As `use` does, but data is judged by its value, so only names and the types of blocks are known."""
    schemes = {binder.name: binder.scheme for _, binder in _top_level(module) if binder.name[0] != "_"}
    data = {name for name, scheme in schemes.items() if scheme.shapes[scheme.root].head != t.BLOCK}
    shapes, record = list(site.shapes), site.shapes[site.root]
    shapes[site.root] = record._replace(fields={k: at for k, at in record.fields.items() if k not in data})
    any_block = NATIVES["use"]
    exports = {name: (own, any_block) for name, own in schemes.items()}
    check_exports(site._replace(shapes=tuple(shapes)), exports, scope)
