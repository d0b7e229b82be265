"""The task of a job from `ralx job start`. The runtime is imported only in its worker."""

import os
import pickle
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ralx.host.recipe import Recipe
from ralx_workers import Cancellation, Port, SpawnOptions, WorkerInfo

if TYPE_CHECKING:
    from ralx.runtime.compile.programs import CompiledProgram
    from ralx.runtime.context import Context
    from ralx_workers.client.named_session import NamedSession


def start_job(
    session: "NamedSession",
    recipe: Recipe,
    env: Mapping[str, str],
    needs: Sequence[WorkerInfo] = (),
    replaces: int | None = None,
) -> WorkerInfo:
    options = recipe._replace(needs=tuple(need.label for need in needs)).options()
    if recipe.grant:
        from ralx.runtime.environment import under

        env = under(recipe.grant, env)
    if recipe.code is not None and not options.stays_here:
        from ralx.runtime import environment, placement

        options = placement.leaving_behind(environment.seed(env), options)
    task = pickle.dumps(CommandTask(recipe, dict(env) if options.stays_here else None))
    return session.start(task, options, [need.id for need in needs], replaces)


def compile_code(code: str) -> "CompiledProgram":
    """It raises `StaticError`."""
    from ralx.library.catalogue import NATIVES, SIGNATURES
    from ralx.runtime.bindings import Bindings
    from ralx.runtime.compile.programs import CompiledProgram
    from ralx.syntax.source import Source

    return CompiledProgram(Source(code, "-c"), Bindings(), (), SIGNATURES, NATIVES)


class CommandTask:
    def __init__(self, recipe: Recipe, env: dict[str, str] | None) -> None:
        """A job that goes to a cluster is given no `env`."""
        self.recipe, self.env = recipe, env

    def __call__(self, port: Port, scope: Cancellation) -> object:
        from ralx.runtime import environment
        from ralx.runtime.block_task import BlockTask
        from ralx.runtime.context import ShellState

        recipe = self.recipe
        shell = ShellState(recipe.cwd, {}, grant=recipe.grant, is_remote=self.env is None)
        if self.env is not None:
            shell = shell._replace(
                env=(environment.Exact if recipe.code is None else environment.seed)(self.env)
            )
        if recipe.code is not None:
            shell = shell._replace(args=recipe.argv, loading=("",), run="job")

        def block(cx: "Context", depth: int) -> None:
            if recipe.code is None:
                _run_command(cx, *recipe.argv)
            else:
                _run_code(cx, depth, recipe.code)

        try:
            return BlockTask(block, (), shell, SpawnOptions(recipe.label), False, None)(port, scope)
        finally:
            if any(layer.placeholders for layer in recipe.grant):
                _remove_placeholders()


def _remove_placeholders() -> None:
    """No front end is left to do it. The job's descendants would be killed in a moment anyway."""
    from ralx.runtime.process import orphans
    from ralx_workers import system

    orphans.close_helpers()
    system.sweep(os.getpid(), but_servers=True)
    orphans.close_helpers()


def _run_command(cx: "Context", name: str, *args: str) -> None:
    from ralx.runtime.environment import has_prefix
    from ralx.runtime.process.commands import external

    # The caller's shell has done all the expanding that is wanted.
    external(cx, f"./{name}" if "/" in name and has_prefix(name) else name, [*args])


def _run_code(cx: "Context", depth: int, code: str) -> None:
    from ralx.runtime.errors import Exit, Failure
    from ralx.syntax.diagnostics import StaticError

    try:
        compile_code(code).run(cx, depth)
    except StaticError as refusal:
        raise Failure(refusal.diagnostics[0].message, status=refusal.status) from None
    except Exit as escape:
        if escape.status:  # As in a script, `exit 0` is a success.
            raise
