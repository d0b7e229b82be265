"""What ralx itself refuses under a grant, as the audit trail records it and as a person is told."""

import shlex

from ralx.runtime import audit
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, not_runnable
from ralx.runtime.grants import remedies
from ralx_workers.sandbox.judge import Access, Denial, judge_program


def of_file(cx: Context, access: Access, denial: Denial) -> Failure:
    audit.check(cx, "fs", "denied", op=access, path=denial.path)
    return Failure(
        f"cannot {access} {denial.path}: denied by {denial.layer.origin}",
        hint=remedies.for_file(access, denial, denial.path),
    )


def check_program(cx: Context, path: str, argv: list[str]) -> Failure | None:
    """The failure to report if the grant does not allow this command."""
    if (denial := judge_program(cx.grant, path)) is None:
        return None
    name = argv[0]
    audit.check(cx, "exec", "denied", name=name, resolved=denial.path, args=shlex.join(argv[1:]))
    return not_runnable(
        f"cannot run {name} ({denial.path}): denied by {denial.layer.origin}",
        remedies.for_program(denial, name),
    )


def check_chdir(cx: Context) -> None:
    for layer in cx.grant:
        if "chdir" not in layer.shell:
            raise Failure(
                f"cd: denied by {layer.origin}",
                hint=f"to allow it, add `chdir to `shell: […]` in {layer.origin}; or use `within [dir: …]`",
            )
