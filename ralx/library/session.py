"""The shell's own state: its directory, environment, arguments and aliases."""

from ralx.library.registry import builtin
from ralx.runtime import environment
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.handlers import HandlerSet, check_arm, find_alias, without
from ralx.runtime.paths import directory_to_enter
from ralx.runtime.values import List, Map, Value
from ralx_workers import system


@builtin("cd", "String -> Unit", "Change the working directory.")
def cd(cx: Context, path: str) -> None:
    if cx.grant:
        from ralx.runtime.grants.denials import check_chdir

        check_chdir(cx)
    try:
        cx.cwd = directory_to_enter(cx, path, "cd", is_read=False)
    except Failure as failure:
        if path == "-":
            failure.hint = (
                "no earlier directory is kept: name it, or visit one with `within [dir: PATH] { … }`"
            )
        raise


@builtin("cwd", "String", "The working directory, by the path that led to it.")
def cwd(cx: Context) -> str:
    return cx.cwd


@builtin("env", "Map String", "The environment variables, as in `!{env}[PATH]`.")
def env(cx: Context) -> Map:
    return {
        name: value
        for name, value in cx.env.items()
        if environment.is_text(name) and environment.is_text(value)
    }


@builtin("args", "[String]", "The arguments that follow the script's name.")
def args(cx: Context) -> List:
    return List(list(cx.args))


@builtin("home", "String", "The home directory, from `HOME`.")
def home(cx: Context) -> str:
    return environment.home(cx.env)


@builtin("user", "String", "The user's name, from `USER`.")
def user(cx: Context) -> str:
    if not (name := environment.lookup(cx.env, "USER")):
        raise Failure("user: USER is not set", hint="set USER, or ask the system with `id -un`")
    return name


@builtin("nproc", "Int", "How many processors this process may use.")
def nproc(cx: Context) -> int:
    return system.cpu_count()


@builtin(
    "alias",
    "String -> {[String] -> Command} -> Unit",
    "From now on, run a block in place of a command; it gets the arguments as a list.",
)
def alias(cx: Context, name: str, arm: Value) -> None:
    check_arm(arm, f"alias: the handler for `{name}`", "args")
    if cx.grant:
        from ralx.runtime.grants.form import bound_by

        arm = bound_by(cx.grant, arm)  # An alias outlives the grant that it was made under.
    cx.handlers = (
        *without(cx.handlers, find_alias(cx.handlers, name)),
        HandlerSet({name: arm}, is_alias=True),
    )


@builtin("unalias", "String -> Unit", "Remove an alias; fails if there is none.")
def unalias(cx: Context, name: str) -> None:
    if (handler_set := find_alias(cx.handlers, name)) is None:
        raise Failure(f"unalias: there is no alias named `{name}`")
    cx.handlers = without(cx.handlers, handler_set)
