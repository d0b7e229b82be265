"""`ralx job start` and `restart`. Starting a plain command does not import the runtime."""

import os
from collections.abc import Sequence
from typing import Any

from ralx.cli.job.target import Target
from ralx.cli.output import say, write_out
from ralx.host.command_job import compile_code, start_job
from ralx.host.recipe import Recipe
from ralx_workers import WorkerInfo, one_line, show_duration

_LONGEST_LABEL = 60


def default_label(words: Sequence[str]) -> str:
    program, *args = words
    if program.startswith("/") and " " not in program:
        program = os.path.basename(program)
    return one_line(" ".join(" ".join([program, *args]).split()), _LONGEST_LABEL) or "job"


def start(target: Target, recipe: Recipe) -> int:
    """The recipe's needs are still as the user named them."""
    if recipe.code is not None and (status := _check(recipe.code, recipe.argv)):
        return status
    recipe = _with_full_address(recipe)
    rules = recipe.rules()
    with target.holding(recipe.needs[0], rules) if recipe.needs else target.attached(rules) as session:
        needs = [target.find(session, name) for name in recipe.needs]
        job = start_job(session, recipe, os.environ, needs)
    # This is no error, since a job that is ahead of this one may yet make the program.
    if recipe.code is None and not needs and recipe.options().stays_here and not _exists(recipe.argv[0]):
        say(f"warning: {recipe.argv[0]}: command not found{_hint(recipe.argv[0])}")
    if recipe.label.isascii() and recipe.label.isdigit() and recipe.label != str(job.id):
        say(f"warning: as a name, {recipe.label} means the job with that id, if any; call this one {job.id}")
    return _report(job, recipe)


def restart(target: Target, name: str, **changes: Any) -> int:
    """`changes` are to fields of the recipe. None keeps what it has."""
    from ralx.host.restarting import recipe_of, restart_job

    with target.holding(name) as reading:
        recipe = recipe_of(reading, old := target.find(reading, name))
        recipe = recipe._replace(**{field: value for field, value in changes.items() if value is not None})
        recipe = _with_full_address(recipe)
        # A front end gives its limits as it attaches, and these were not known until now.
        with target.attached(recipe.rules()) as session:
            job = restart_job(session, old, recipe, os.environ, say)
    return _report(job, recipe)


def _with_full_address(recipe: Recipe) -> Recipe:
    """A scheduler file must be found again from any directory."""
    cluster = recipe.rules().cluster
    return recipe._replace(cluster=cluster.address if cluster else None)


def _report(job: WorkerInfo, recipe: Recipe) -> int:
    write_out(b"%d\n" % job.id)
    if job.outcome is not None and job.outcome.is_skipped:
        say(f"'{job.label}' was {job.outcome.message}")
        return 0
    if job.ceiling is None:
        limit = "runs until it is cancelled"
    else:
        limit = f"would be stopped after {show_duration(job.ceiling)}"
        if job.ceiling < (recipe.timeout or 0):
            limit += ", since --timeout cannot go past the ceiling: raise that with --ceiling"
        elif recipe.timeout is None and recipe.ceiling is None:
            limit += " (see --ceiling)"
    say(f"'{job.label}' {f'waits for {job.waits_for}, and ' if job.waits_for else ''}{limit}")
    return 0


def _check(code: str, args: Sequence[str]) -> int:
    """The status with which `ralx -c` would refuse this, or 0."""
    from ralx.runtime.environment import is_text
    from ralx.syntax.diagnostics import StaticError
    from ralx.ui.terminal import Terminal

    if (bad := next((word for word in (code, *args) if not is_text(word)), None)) is not None:
        say(f"an argument is not valid UTF-8: {os.fsencode(bad)!r}")
        return 2
    try:
        Terminal().diagnose(compile_code(code).warnings, is_warning=True)
    except StaticError as refusal:
        Terminal().diagnose(refusal.diagnostics)
        return refusal.status
    return 0


def _exists(program: str) -> bool:
    places = [""] if "/" in program else os.get_exec_path()
    return any(os.path.isfile(os.path.join(place, program)) for place in places)


def _hint(program: str) -> str:
    if " " in program:
        return "; to run a whole line, give it to `sh -c`"
    return "; to set a variable, put it before `ralx`" if "=" in program else ""
