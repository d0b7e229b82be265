"""Which duties a forker's broker has: those that its commands need, and that this machine has the means for.

The forker runs this, before it installs its filter. Without a duty, the filter or Landlock refuses its calls.
"""

import os
import resource
from contextlib import suppress
from io import FileIO

from ralx_workers.sandbox import trees
from ralx_workers.sandbox.broker import unix_table
from ralx_workers.sandbox.linux import capabilities, filters, landlock, seccomp
from ralx_workers.sandbox.linux.base_rules import Abilities, BaseRules, Duty
from ralx_workers.system import copy_descriptor, open_process, require_own_proc, status_fields

RLIMIT_LOCKS, MARK = 10, 1 << 40
"""Linux enforces no such limit, and commands inherit it. So `MARK` plus a forker's pid names its commands."""

_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


def install_filter(base_rules: BaseRules, abilities: Abilities) -> tuple[Abilities, list[int]]:
    """The descriptors are for the broker: the filter's listener and, for `sockets`, a `unix_table`."""
    abi, guarded = landlock.abi(), abilities.guarded
    lacks = {duty: _lack(duty) for duty in _needed(base_rules, abilities, abi)}
    fds = []
    if duties := tuple(duty for duty, lack in lacks.items() if lack is None):
        try:
            fds.append(seccomp.install_with_listener(filters.program(base_rules, abi, guarded, duties)))
        except OSError as error:
            lack = f"seccomp gives no listener ({error.strerror}), as inside another sandbox or under WSL"
            lacks, duties = lacks | dict.fromkeys(duties, lack), ()
    if not duties:
        seccomp.install(filters.program(base_rules, abi, guarded))
    if "sockets" in duties:
        fds.append(unix_table.open_table())
    if base_rules.tools or base_rules.sockets is not None:
        with suppress(ValueError):  # The hard limit is lower, so no broker will know these commands.
            resource.setrlimit(RLIMIT_LOCKS, (MARK + os.getpid(), resource.getrlimit(RLIMIT_LOCKS)[1]))
    lacking = tuple((duty, lack) for duty, lack in lacks.items() if lack is not None)
    return abilities._replace(duties=duties, lacking=lacking), fds


def _needed(base_rules: BaseRules, abilities: Abilities, abi: int) -> list[Duty]:
    missing = {*base_rules.mounts.private} - {*abilities.private}
    is_old = abi < landlock.UNIX_ABI
    needs: dict[Duty, bool] = {
        "terminals": trees.TERMINALS in missing,
        "job_control": base_rules.tools,
        "shared_memory": trees.SHARED_MEMORY in missing,
        "sockets": not base_rules.offline
        and (base_rules.sockets is not None or (base_rules.tools and is_old)),
        "group_signals": abi < landlock.SCOPE_ABI,
        "metadata": base_rules.guards_metadata and base_rules.writes and os.geteuid() == 0,
    }
    return [duty for duty, is_needed in needs.items() if is_needed]


def _lack(duty: Duty) -> str | None:
    """The forker is under the same filters as its owner, so what it is refused, the broker would be."""
    if duty in ("job_control", "group_signals"):
        return None
    try:
        require_own_proc()
        held = int(status_fields(os.getppid())[b"CapEff"], 16)
    except OSError as error:
        return f"/proc does not show the commands ({error.strerror})"
    with suppress(OSError), open(_YAMA, "rb") as file:
        if (scope := int(file.read())) > (2 if held & capabilities.SYS_PTRACE else 1):
            return f"kernel.yama.ptrace_scope is {scope}, so ralx cannot read what a command asks for"
    if duty == "metadata" and ~held & (capabilities.CHOWN | capabilities.FOWNER):
        return "ralx itself lacks CAP_CHOWN or CAP_FOWNER"
    return _lack_for_sockets() if duty == "sockets" else None


def _lack_for_sockets() -> str | None:
    try:
        with FileIO(open_process(os.getpid())) as own:
            os.close(copy_descriptor(own.fileno(), own.fileno()))
    except OSError as error:
        return f"pidfd_getfd is refused ({error.strerror}); in Docker, `--cap-add SYS_PTRACE` allows it"
    try:
        with FileIO(unix_table.open_table()) as table:
            unix_table.bound_sockets(table.fileno())
    except OSError as error:
        return f"the kernel does not list unix sockets ({error.strerror}): load its module unix_diag"
    return None
