"""The flags of `ralx` without a subcommand, and whether they ask for a script or the shell."""

import os
import re
from itertools import chain
from typing import Any

import click

import ralx
from ralx.cli.script_run import ScriptRun
from ralx.cli.session_flags import with_env_file, with_recursion_limit, with_session_flags, with_session_name
from ralx.cli.shared_flags import with_cluster_flags
from ralx.cli.subcommands import SUBCOMMANDS, invoke
from ralx.runtime.environment import is_text
from ralx.syntax.source import Source
from ralx.ui.terminal import Terminal

_LISTING = "\n".join(f"  ralx {name:8}{summary}" for name, summary in SUBCOMMANDS.items())


@click.command(
    "ralx",
    context_settings={"allow_interspersed_args": False},
    epilog=f"\b\nCommands (run a script with such a name as ./NAME):\n{_LISTING}",
)
@click.option("-c", "inline", is_flag=True, help="Run the next argument as code.")
@click.option("-s", "from_stdin", is_flag=True, help="Read the script from standard input.")
@click.option("--wait", is_flag=True, help="When the script ends, wait for its workers; don't cancel them.")
@with_session_name
@with_env_file
@with_cluster_flags
@with_session_flags
@click.option(
    "-n", "--check", is_flag=True, help="Check the script, any more *.ral and their modules; run nothing."
)
@click.option("--dump-ast", is_flag=True, help="Print the syntax tree on stderr, and run nothing.")
@click.option("--dump-ir", is_flag=True, help="Print the elaborated tree on stderr, and run nothing.")
@click.option("--audit", is_flag=True, help="Afterwards, print the run's audit report as JSON on stderr.")
@click.option("--pretty", is_flag=True, help="Indent the audit report.")
@with_recursion_limit
@click.option("-i", "interactive", is_flag=True, help="Open the shell even if the input is no terminal.")
@click.option("-l", "--login", is_flag=True, help="Have the shell read the login profiles.")
@click.option("--norc", "--noprofile", is_flag=True, help="Have the shell read no startup file.")
@click.option(
    "--surface", type=click.Choice(["minimal", "readline"]), help="Plain lines, or the shell's full editor."
)
@click.option("-e", "-u", is_flag=True, expose_value=False, hidden=True)
@click.version_option(ralx.__version__, "-V", "--version", message="ralx %(version)s")
@click.argument("words", nargs=-1, metavar="SCRIPT [ARG]...")
def command(
    words: tuple[str, ...],
    inline: bool,
    from_stdin: bool,
    interactive: bool,
    login: bool,
    norc: bool,
    surface: str | None,
    **flags: Any,
) -> int:
    """Run a ral script, or open the shell. Every `spawn` is a process of its own.

    \b
      ralx [OPTIONS]
      ralx [OPTIONS] SCRIPT [ARG]...
      ralx [OPTIONS] -c CODE [ARG]...
      ralx [OPTIONS] -s < SCRIPT

    Standard output is the script's alone; cards, notices and errors go to standard error. The exit status is
    the script's, or 2 for a parse error and 1 for a type error.
    """
    script_run = ScriptRun(**flags)
    if inline and not words:
        raise click.UsageError("-c needs the code to run, as in: ralx -c 'echo hi'")
    inspections = script_run.check + script_run.dump_ast + script_run.dump_ir
    if inspections > 1:
        raise click.UsageError("choose one of --check, --dump-ast and --dump-ir")
    if script_run.pretty and not script_run.audit:
        raise click.UsageError("--pretty needs --audit")
    if not words and (inspections or script_run.audit):
        raise click.UsageError("--check, --dump-ast, --dump-ir and --audit need a script or -c")
    if inspections:
        script_run = script_run._replace(
            session_flags=script_run.session_flags._replace(session=None, cluster=None)
        )
    if not words and not from_stdin and (interactive or os.isatty(0)):
        from ralx.cli.shell.loop import Shell

        return Shell(script_run.session_flags, surface, script_run.wait).run(login=login, norc=norc)
    if (bad := next((word for word in words if not is_text(word)), None)) is not None:
        Terminal().warn(f"an argument is not valid UTF-8: {os.fsencode(bad)!r}")
        return 2
    source = Source(words[0], "-c") if inline else _read(words[0] if words else None)
    if script_run.check:
        others = (_read(word) for word in words[1:] if word.endswith(".ral"))
        return script_run.check_all(chain([source], others))
    return 1 if source is None else script_run.run(source, words[1:])


def run(argv: list[str]) -> int:
    """The options end after `-c`, so that code and arguments may start with a dash."""
    if (at := _code_flag(argv)) is None:
        return invoke(command, argv, "ralx")
    # For any short flag, click loads difflib to prepare an error that it does not use. So -c is a default.
    others = [rest] if (rest := argv[at].replace("c", "")) != "-" else []
    words = argv[at + 1 :] if argv[at + 1 : at + 2] == ["--"] else ["--", *argv[at + 1 :]]
    return invoke(command, [*argv[:at], *others, *words], "ralx", default_map={"inline": True})


def _code_flag(argv: list[str]) -> int | None:
    """Where `-c` is among the options, alone or as in `-ec`."""
    valued = {
        name
        for option in command.params
        if isinstance(option, click.Option) and not option.is_flag
        for name in option.opts
    }
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "--":
        if re.fullmatch(r"-[a-z]*c[a-z]*", argv[at]):
            return at
        at += 2 if argv[at] in valued else 1
    return None


def _read(path: str | None) -> Source | None:
    name = "<stdin>" if path is None else path
    try:
        return Source.read(0 if path is None else path, name)
    except OSError as error:
        Terminal().warn(f"cannot read {name}: {error.strerror}")
        return None
