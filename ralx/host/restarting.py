"""Running a job from `ralx job start` again, from its recipe, for the command line and the shell alike."""

import os
from collections.abc import Callable, Mapping

from ralx.host.command_job import start_job
from ralx.host.named import known_jobs
from ralx.host.recipe import Recipe
from ralx.runtime.grants.summaries import summary
from ralx.syntax.quoting import for_shell
from ralx_workers import Refused, WorkerInfo, visible
from ralx_workers.client.named_session import NamedSession
from ralx_workers.sandbox.policy import Grant
from ralx_workers.sandbox.secret_files import with_this_machines


def recipe_of(session: NamedSession, job: WorkerInfo) -> Recipe:
    """Raises `Refused`."""
    if (data := session.recipe(job.id)) is None:
        raise Refused(f"'{job.label}' cannot be restarted, because `ralx job start` did not start it")
    try:
        return Recipe.from_data(data)
    except ValueError as error:
        raise Refused(
            f"'{job.label}' cannot be restarted, because its record in the journal is damaged: {error}"
        ) from None


def restart_job(
    session: NamedSession,
    old: WorkerInfo,
    recipe: Recipe,
    env: Mapping[str, str],
    say: Callable[[str], None],
    grant: Grant = (),
) -> WorkerInfo:
    """Give `say` the lines that show what will run, and start it in the old job's place. Raises `Refused`.

    The front end's own `grant` and limits bind the job, as well as the recipe's.
    """
    recipe = recipe._replace(grant=(*recipe.grant, *(layer for layer in grant if layer not in recipe.grant)))
    if not os.path.isdir(recipe.cwd):
        raise Refused(f"'{old.label}' cannot be restarted, because its directory {recipe.cwd} is gone")
    jobs = known_jobs(session)
    needs = [_need(session, jobs, old, label) for label in dict.fromkeys(recipe.needs)]
    words = recipe.argv if recipe.code is None else ("ralx", "-c", recipe.code, *recipe.argv)
    say(visible(f"restarting '{recipe.label}': {' '.join(map(for_shell, words))}"))
    if recipe.cluster is not None:
        say(f"  on the cluster {for_shell(recipe.cluster)}")
    say(f"  in {for_shell(recipe.cwd)}, {'under this grant:' if recipe.grant else 'with no grant'}")
    for layer in recipe.grant:
        say(visible(f"  {layer.origin}: {summary(layer)}"))
    return start_job(session, recipe._replace(grant=with_this_machines(recipe.grant)), env, needs, old.id)


def _need(session: NamedSession, jobs: list[WorkerInfo], old: WorkerInfo, label: str) -> WorkerInfo:
    """The newest job with that label, but not a later one that may itself be waiting for the old job."""
    refusal = f"'{old.label}' cannot be restarted, because it needs '{label}'"
    waiting = {old.label}
    found = None
    for job in jobs:
        if job.id == old.id:
            continue
        if job.id > old.id and job.waits_for and not waiting.isdisjoint(_needs_of(session, job)):
            waiting.add(job.label)
        elif job.label == label:
            found = job
    if found is None:
        raise Refused(f"{refusal}, which the session no longer has")
    if found.outcome is not None and found.outcome.kind != "ok":
        raise Refused(f"{refusal}, which did not succeed: restart that first")
    return found


def _needs_of(session: NamedSession, job: WorkerInfo) -> tuple[str, ...]:
    try:
        return recipe_of(session, job).needs
    except Refused:
        return ()
