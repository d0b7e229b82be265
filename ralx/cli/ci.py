"""`ralx ci`: its flags, the order of a run's steps, and its exit status."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import count
from math import inf
from pathlib import Path
from time import monotonic

import click

from ralx.ci import discovery
from ralx.ci.masking import Mask
from ralx.ci.report import github
from ralx.ci.report.console import open_output
from ralx.ci.report.stream import LineStream
from ralx.ci.results import Case, ScriptResult
from ralx.ci.run import CiRun, result_without_running
from ralx.ci.script_state import CiContext
from ralx.ci.selection import Selection, is_selected
from ralx.cli.session_flags import SessionFlags, with_env_file, with_recursion_limit, with_session_flags
from ralx.cli.shared_flags import DURATION, parsed_by, with_cluster_flags
from ralx.cli.signals import cancel_on_signals
from ralx.host.log.writer import EventLog
from ralx.ui.terminal import Terminal
from ralx_workers import Cancellation, Cause, Cluster, Refused, Rules, system
from ralx_workers.host.supervisor import Supervisor

_SAME_SIGNAL = 0.25
"""`timeout` and some runners signal the process, then its group. Signals this many seconds apart are one."""
_HEARTBEAT = 30.0


@click.command()
@click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Run N scripts at a time (default: one a CPU)."
)
@click.option("--timeout", type=DURATION, help="How long a script may take, workers included.")
@click.option("--fail-fast", is_flag=True, help="At the first failure, cancel whatever else there is.")
@click.option(
    "--shard", type=parsed_by(discovery.parse_shard, "K/N"), help="Run only the Kth of N equal shares."
)
@click.option(
    "--only",
    multiple=True,
    metavar="LABEL",
    help="Run only the jobs with this label, in which * matches anything, and what they need. Repeatable.",
)
@click.option("--arg", "args", multiple=True, metavar="VALUE", help="Add VALUE to every script's `args`.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the failures and the summary.")
@click.option("--stream", is_flag=True, help="Print lines as they come, each with its worker's label.")
@click.option("--junit", "junit_path", metavar="FILE", help="Write a JUnit XML report to FILE.")
@click.option(
    "--mask-env", multiple=True, metavar="NAME", help="Show this variable's value as *** everywhere."
)
@click.option(
    "--heartbeat",
    type=DURATION,
    help="In a log, say what still runs after this much silence (default 30s, and never with --quiet).",
)
@with_env_file
@with_cluster_flags
@with_session_flags
@with_recursion_limit
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
def ci(
    paths: tuple[str, ...],
    jobs: int | None,
    timeout: float | None,
    fail_fast: bool,
    shard: discovery.Shard | None,
    only: tuple[str, ...],
    args: tuple[str, ...],
    quiet: bool,
    stream: bool,
    junit_path: str | None,
    mask_env: tuple[str, ...],
    heartbeat: float | None,
    session_flags: SessionFlags,
) -> int:
    """Run ral scripts, or the *.ral files below folders, as a CI job.

    All are type-checked before any runs. Each then has a process and a session of its own, and is finished
    when its workers are. A worker that goes wrong fails its script, unless the script observed the outcome
    (await, race, a settled poll) or had cancelled it. The jobs that need it are skipped.

    The exit status is 0 if all passed, 1 if any did not, 2 if the run could not start, and 130 or 143 after
    Ctrl-C or SIGTERM.
    """
    if quiet and stream:
        raise click.UsageError("--quiet hides the output that --stream would print: choose one")
    began, terminal = monotonic(), Terminal()

    def warn(message: str) -> None:
        terminal.warn(github.escape_commands(mask(message)) if github.is_active() else mask(message))

    checking = session_flags._replace(events=None, cluster=None)
    checker = checking.open(terminal, args=args)
    mask = Mask(mask_env, os.environ, checker.shell.env_set)
    try:
        found = discovery.find(paths)
        _refuse_clashes(found, junit_path, session_flags.events)
        if junit_path is not None:
            _truncate(junit_path)
        cluster = _reached(session_flags.chosen_cluster())
        log = None if session_flags.events is None else EventLog(session_flags.events, warn)
    except Refused as error:
        warn(str(error))
        return 2
    except OSError as error:
        warn(f"cannot write {error.filename}: {error.strerror}")
        return 2
    for name in mask.unset:
        warn(f"--mask-env {name} masks nothing: the variable is empty or not set")
    if shard is not None and not (found := shard.of(found)):
        warn(f"shard {shard.number}/{shard.total} has nothing to run: there are fewer scripts than shards")

    scope, second_signal = _signals()
    output = open_output(
        mask,
        heartbeat or (inf if quiet else _HEARTBEAT),
        "failures" if quiet else "streamed" if stream else "all",
    )
    scripts = [
        discovery.Script(path, "") if scope.cause else discovery.check(path, checker) for path in found
    ]
    fault = None
    unmatched: list[str] = []
    if any(script.errors for script in scripts):
        results = [result_without_running(script, "another script has errors", mask) for script in scripts]
        for result in results:
            if result.errors or result.warnings:
                output.finished(result)
    else:
        rules = checker.config.rules._replace(
            cluster=cluster, selects=partial(is_selected, only) if only else None
        )
        config, selection = checker.config._replace(rules=rules), Selection(only)
        lines = LineStream(output.paint, mask, names_scripts=len(scripts) > 1) if stream else None

        @cache  # Each script has a session of its own, and they all meet the same cluster.
        def warn_once(message: str) -> None:
            output.write("")  # This takes any live lines away.
            warn(message)

        context = CiContext(
            mask, log, count(1).__next__, config, session_flags.verbose, selection, lines, warn_once
        )
        run = CiRun(context, output, jobs or system.cpu_count(), timeout, fail_fast)
        results, fault = run.run(scripts, scope, second_signal), run.fault
        if all(result.own.verdict not in ("cancelled", "not run") for result in results):
            unmatched += selection.complaints(is_shard=shard is not None)
    if log is not None:
        log.close()
    flags = [_failure_of_only(mask("\n".join(unmatched)))] if unmatched else []
    problems = [*unmatched, *_write_reports([*results, *flags], junit_path)]
    output.conclude(results, monotonic() - began, len(unmatched))
    for problem in problems:
        warn(problem)
    if fault is not None:
        raise fault
    if scope.cause is not None:
        return scope.cause.status
    return int(bool(problems) or any(result.verdict != "passed" for result in results))


def _reached(cluster: Cluster | None) -> Cluster | None:
    """Raises `Refused`, once, where every script would otherwise fail with it."""
    with closing(Supervisor(lambda _: None, Rules(cluster=cluster))) as supervisor:
        supervisor.reach_cluster()
    return cluster


def _failure_of_only(message: str) -> ScriptResult:
    """Without this entry, the reports would show a run that passed."""
    return ScriptResult("--only", Case("--only", "failed", status=1, message=message))


def _refuse_clashes(scripts: Sequence[str], report: str | None, log: str | None) -> None:
    """If the user forgot a flag's FILE, the first script was taken for it, and must not be overwritten."""
    taken = set(map(os.path.realpath, scripts))
    for flag, path in ("--junit", report), ("--events", log):
        if path is not None and (path.endswith(".ral") or os.path.realpath(path) in taken):
            raise click.UsageError(f"{flag} would overwrite the script {path}: name a file of its own")
    if report and log and os.path.realpath(report) == os.path.realpath(log):
        raise click.UsageError(f"--junit and --events both name {report}: give each a file of its own")


def _truncate(report: str) -> None:
    """This comes first, so that a bad path is found before the run and a killed run leaves no old report."""
    with suppress(FileExistsError, NotADirectoryError):  # The write then fails, and names the report.
        Path(report).parent.mkdir(parents=True, exist_ok=True)
    Path(report).write_bytes(b"")


def _signals() -> tuple[Cancellation, Cancellation]:
    """The first signal cancels the first scope, and a later signal cancels the second."""
    scope, second_signal, times = Cancellation(), Cancellation(), []

    def on_cancel(cause: Cause) -> None:
        times.append(monotonic())
        if times[-1] - times[0] > _SAME_SIGNAL:
            second_signal.cancel(cause)

    scope.subscribe(on_cancel)
    cancel_on_signals(scope)
    return scope, second_signal


def _write_reports(results: Sequence[ScriptResult], junit_path: str | None) -> list[str]:
    """Returns what went wrong."""
    problems = []
    if junit_path is not None:
        from ralx.ci.report import junit

        try:
            junit.write(results, junit_path)
        except OSError as error:
            problems.append(f"cannot write {junit_path}: {error.strerror}")
    if github.is_active():
        try:
            github.write_summary(results)
        except OSError as error:
            problems.append(f"cannot write the step summary: {error.strerror}")
    return problems
