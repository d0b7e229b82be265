"""Judging whether a confined command failed because of its grant, and which part. The kernel does not say.

A complaint counts only if the grant refuses that act, and the system would have allowed it without the grant.
"""

import os
import re
import signal
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from errno import EACCES, EINVAL, ENOENT, EPERM, EXDEV
from itertools import chain

from ralx.runtime.context import Context
from ralx.runtime.grants import guesses, network_causes, remedies, summaries
from ralx.runtime.grants.complaints import Complaint, act_in, address_in, complaints
from ralx.runtime.grants.summaries import ran_under
from ralx.runtime.paths import find_program
from ralx_workers.sandbox import shortfalls
from ralx_workers.sandbox.judge import Access, Denial, FileRules, judge_program, writable
from ralx_workers.sandbox.paths import inside, is_under
from ralx_workers.sandbox.shortfalls import Topic
from ralx_workers.sandbox.trees import SHARED_MEMORY, TERMINALS

_ALWAYS_OPEN = r"/dev/(null|zero|full|tty|ptmx|std\w+|fd/\d+)|/proc/self/.*"
_NEEDS_SSH_AGENT = r"your authentication agent|Permission denied \(publickey"


def hint(
    cx: Context, argv: list[str], code: int, output: Sequence[bytes], sees_errors: bool, refused: list[str]
) -> str | None:
    """`code` is the status, or minus a signal. `refused` are the hosts that the proxy did not connect to."""
    if code == -signal.SIGSYS:
        return "a confined command is killed if it makes system calls of another architecture, such as 32-bit"
    judge = _Judge(cx, argv, code)
    found = [network_causes.of_refused_hosts(cx.grant, refused)]
    if code > 0:
        said = [*complaints(output, cx.env)]
        vague = [one for one in said if one.act == "unknown"]
        if any(one.paths and one.error != ENOENT for one in said):
            vague = []  # They are likely to be echoes of a complaint that does name its path.
        is_unclear = vague or not sees_errors or not any(output)
        evidence = chain(
            (one for one in said if one.act != "unknown"),
            guesses.by_status(argv, code),
            guesses.by_arguments(argv, cx.cwd) if is_unclear else (),
        )
        unexplained = (one for one in evidence if not (refused and one.act == "network"))
        found += [judge.first_of(unexplained), judge.of_variables(output)]
        if not any(found):
            found = [judge.of_status() or judge.first_of(vague)]
    return "\n".join(filter(None, found)) or None


class _Judge:
    """Each method gives a hint, or None if the grant is not the cause."""

    def __init__(self, cx: Context, argv: list[str], status: int) -> None:
        self._cx, self._argv, self._status = cx, argv, status
        self._layers = [layer for layer in cx.grant if layer.confines]
        self._line = " ".join(guesses.words_of(argv))

    def first_of(self, evidence: Iterable[Complaint]) -> str | None:
        return _first(map(self._of, evidence))

    def _of(self, complaint: Complaint) -> str | None:
        match complaint.act:
            case "network":
                return network_causes.of_complaint(self._cx.grant, self._argv, complaint)
            case "socket":
                return self._of_socket(complaint)
            case "signal":
                return self._of_signal(complaint)
            case "terminal" | "shared memory":
                return self._of_own_folder(complaint.act)
            case "chown":
                return self._of_chown(complaint)
            case "privilege":
                return self._no_privileges()
            case "unknown":
                return self._of_unknown(complaint)
        if complaint.error == EXDEV and (shortfall := shortfalls.about("rename")):
            return shortfall
        return _first(self._of_file(complaint, path) for path in self._paths(complaint))

    def _paths(self, complaint: Complaint) -> Iterator[str]:
        """Absolute, and with links not yet resolved."""
        cx = self._cx
        for path in complaint.paths[:4]:
            if path.startswith("~/"):
                path = cx.env.get("HOME", "~") + path[1:]
            if "/" not in path and self._may_be_run(complaint) and (program := find_program(cx, path)):
                yield program
            folders = [os.path.join(cx.cwd, folder) for folder in guesses.other_folders(self._argv)]
            yield os.path.join([cx.cwd, *filter(os.path.isdir, folders)][-1], path)

    def _may_be_run(self, complaint: Complaint) -> bool:
        return complaint.act in ("run", "file") and any(layer.exec for layer in self._layers)

    def _of_file(self, complaint: Complaint, path: str) -> str | None:
        act = complaint.act
        if re.fullmatch(_ALWAYS_OPEN, path):
            return None
        folder, name = os.path.split(path.rstrip("/"))
        # A terminal ends with the command, so there is no file left to judge.
        if folder == TERMINALS and complaint.error == EACCES and any(layer.tools for layer in self._layers):
            return _of_device("terminal")
        real = os.path.realpath(path)
        if act == "replace" and name not in ("", ".", ".."):
            real = os.path.join(os.path.realpath(folder), name)
        if _is_socket(real) and act != "replace":
            return None if complaint.error == ENOENT else self._of_outside_socket(real)
        is_program = self._may_be_run(complaint) and os.path.isfile(real) and os.access(real, os.X_OK)
        if is_program and (found := self._of_program(path)):
            return found
        is_read = act not in ("write", "replace") and os.access(real, os.R_OK)
        if is_read and (denial := self._denial("read", real)):
            return ran_under(denial.layer, summaries.reads, remedies.for_command("read", denial, real))
        if complaint.error == ENOENT or act == "run" or (act == "file" and self._status == 126):
            return None
        if act != "read" and (found := self._of_write(real, changes_folder=act == "replace")):
            return found
        truncates = complaint.error == EACCES and "truncate" in complaint.text + self._line
        if truncates and os.access(real, os.W_OK) and (shortfall := shortfalls.about("truncate")):
            return shortfall if any(layer.fs for layer in self._layers) else None
        if complaint.text and complaint.error in (EACCES, EXDEV):
            return self._of_allowed(real, "read" if act == "read" else "write")
        return self._of_chown(complaint) if complaint.error == EPERM and act != "file" else None

    def _of_program(self, path: str) -> str | None:
        if (denial := judge_program(self._cx.grant, path)) is None:
            return None
        remedy = remedies.for_program(denial, os.path.basename(path))
        return ran_under(denial.layer, summaries.programs, f"it cannot run {remedies.shown(path)}: {remedy}")

    def _denial(self, access: Access, real: str) -> Denial | None:
        """A command may also write its layer's cache."""
        layers = [
            layer._replace(fs=layer.fs._replace(write=writable(layer))) if layer.fs else layer
            for layer in self._layers
        ]
        denial = FileRules(tuple(layers)).judge(access, real)
        return denial and denial._replace(layer=self._layers[layers.index(denial.layer)])

    def _of_write(self, real: str, *, changes_folder: bool) -> str | None:
        place = remedies.existing(os.path.dirname(real) if changes_folder else real)
        if not os.access(place, os.W_OK):
            return None
        if (denial := self._denial("write", real)) is None:
            # The kernel was given nothing for a place that did not exist.
            for layer in self._layers:
                if layer.fs and inside(real, layer.fs.write) and not inside(place, layer.fs.write):
                    return ran_under(layer, summaries.writes, "make that place before the grant starts")
            return None
        layer, tools = denial.layer, denial.layer.tools
        if tools and denial.entry is None:
            if is_under(real, SHARED_MEMORY) or is_under(real, TERMINALS):
                return _of_device("terminal" if is_under(real, TERMINALS) else "shared memory")
            if inside(real, tools.git):
                return self._of_git(denial)
        return ran_under(layer, summaries.writes, remedies.for_command("write", denial, place))

    def _of_git(self, denial: Denial) -> str | None:
        layer, real, *_ = denial
        assert layer.tools is not None
        if shortfall := shortfalls.about("git"):
            allowing = remedies.for_folder(layer, min(layer.tools.git, key=len), real)
            return f"{shortfall}\nor, hooks and config included, {allowing}"
        for entry in layer.tools.guarded:
            if is_under(real, entry):
                return remedies.for_command("write", Denial(layer, real, entry, "read-only"), entry)
        return None

    def _of_allowed(self, real: str, access: Access) -> str | None:
        """Two things are refused even where the grant's lists allow them."""
        folder = os.path.dirname(real)
        secrets = [path for layer in self._layers if layer.secrets for path in layer.secrets.paths]
        is_beside = any(is_under(path, folder) and os.path.lexists(path) for path in secrets)
        if is_beside and os.access(folder, os.W_OK) and (shortfall := shortfalls.about("beside a secret")):
            return shortfall
        limits = [layer for layer in self._layers if layer.fs]
        if os.geteuid() == 0 and not (limits and all(layer.tools for layer in limits)):
            with suppress(OSError):
                status = os.stat(remedies.existing(real))
                bits = status.st_mode >> (6 if status.st_uid == 0 else 3 if status.st_gid == 0 else 0)
                if not bits & (os.R_OK if access == "read" else os.W_OK):
                    return (
                        f"it ran under {self._layers[0].origin}, where even root needs a file's permissions"
                    )
        return None

    def _of_own_folder(self, topic: Topic) -> str | None:
        folder = TERMINALS if topic == "terminal" else SHARED_MEMORY
        for layer in self._layers:
            if layer.fs and not layer.tools and not inside(folder, layer.fs.write):
                return ran_under(layer, summaries.writes, remedies.for_folder(layer, folder, folder))
        return _of_device(topic) if any(layer.fs for layer in self._layers) else None

    def _of_chown(self, complaint: Complaint) -> str | None:
        if complaint.error == EINVAL:
            return self._of_unmapped_group()
        for real in map(os.path.realpath, self._paths(complaint)):
            with suppress(OSError):
                if os.geteuid() in (0, os.stat(real).st_uid) and self._denial("write", real):
                    return self._of_write(real, changes_folder=False)
        if os.geteuid() != 0:
            return None
        has_tools = any(layer.tools for layer in self._layers)
        return (shortfalls.about("chown") if has_tools else None) or self._no_privileges()

    def _of_unmapped_group(self) -> str | None:
        enters_namespace = any(layer.tools or layer.hosts is not None for layer in self._layers)
        if os.geteuid() == 0 or not enters_namespace or not {*os.getgroups()} - {os.getegid()}:
            return None
        return (
            f"it ran under {self._layers[0].origin}, in a user namespace, where files can be given only "
            "your own user and primary group\nleave groups as they come, as `rsync --no-group` does, "
            "or start ralx with that group as the primary one, by `sg`"
        )

    def _no_privileges(self) -> str:
        return (
            f"it ran under {self._layers[0].origin}, where a command has none of root's privileges "
            "and can gain none, by setuid or by a namespace"
        )

    def _of_signal(self, complaint: Complaint) -> str | None:
        for pid in re.findall(r"kill\W{1,4}(?:\w+ )?(\d{1,7})\b", complaint.text)[-1:]:
            with suppress(OSError):
                if os.geteuid() not in (0, os.stat(f"/proc/{pid}").st_uid):
                    return None
        is_of_group = re.search(r"killpg|kill\W{1,4}(\w+ )?0($|[);,'])", f"{complaint.text}\n{self._line}")
        of_group = shortfalls.about("signal a group") if is_of_group else None
        return of_group or shortfalls.about("outside signal")

    def _of_socket(self, complaint: Complaint) -> str | None:
        named = [*self._paths(complaint), *re.findall(r"""(?<![^\s'"=:])/[^\s'"]+""", self._line)[:8]]
        for real in map(os.path.realpath, named):
            if _is_socket(real):
                return self._of_outside_socket(real)
        if any(layer.offline for layer in self._layers):
            return network_causes.of_complaint(self._cx.grant, self._argv, complaint)
        if address_in(complaint.text):
            return self._no_privileges() if os.geteuid() == 0 and "bind" in complaint.text else None
        if not any(layer.fs or layer.guards_sockets for layer in self._layers):
            return None
        for real in map(os.path.realpath, self._paths(complaint)):
            if found := self._of_write(real, changes_folder=True):
                return found
        is_plain = any(layer.fs and not layer.tools for layer in self._layers)
        is_datagram = "SOCK_DGRAM" in complaint.text + self._line
        if (is_plain or is_datagram) and (found := shortfalls.about("datagram")):
            return found
        is_client = "connect" in complaint.text and not complaint.paths
        return shortfalls.about("unix server") or (shortfalls.about("outside socket") if is_client else None)

    def _of_outside_socket(self, real: str) -> str | None:
        if not os.access(real, os.W_OK):
            return None
        for layer in self._layers:
            if layer.offline:
                return ran_under(layer, summaries.network)
        if shortfall := shortfalls.about("unix server"):
            return shortfall
        for layer in self._layers:
            is_guarded = layer.guards_sockets and not inside(real, layer.sockets)
            if is_guarded or (layer.fs and not inside(real, layer.fs.write)):
                return remedies.for_socket(layer, real)
        return None

    def of_variables(self, output: Sequence[bytes]) -> str | None:
        if not (removed := remedies.removed_variables(self._cx.grant, self._cx.env)):
            return None
        text = os.fsdecode(b"\n".join(output))
        asked = r"(?:\$\{?|printenv |env(?:iron)?(?:\.get)?\W{1,2})(\w+)"
        named = {*re.findall(r"\w+", text), *re.findall(asked, self._line)}
        if re.search(_NEEDS_SSH_AGENT, text) or "ssh-add" in guesses.programs(self._argv):
            named.add("SSH_AUTH_SOCK")
        return remedies.for_variables(self._cx.grant, sorted(removed & named))

    def of_status(self) -> str | None:
        """A shell ends with 126 when it finds a program and cannot start it."""
        for name in guesses.programs(self._argv) if self._status == 126 else ():
            if (path := find_program(self._cx, name)) and (found := self._of_program(path)):
                return found
        return None

    def _of_unknown(self, complaint: Complaint) -> str | None:
        if complaint.error == EXDEV:
            return shortfalls.about("rename")
        if (act := act_in(self._line)) and (found := self._of(complaint._replace(act=act, text=self._line))):
            return found
        limits = "; ".join(f"{layer.origin} ({summaries.summary(layer)})" for layer in self._layers)
        return f"the system refused it something, perhaps because it ran under {limits}"


def _first(hints: Iterable[str | None]) -> str | None:
    return next(filter(None, hints), None)


def _of_device(topic: Topic) -> str | None:
    """The broker gives most of what a namespace would, if this machine has one."""
    rest: Topic = "terminal by name" if topic == "terminal" else "shared folder"
    return shortfalls.about(topic) or shortfalls.about(rest)


def _is_socket(real: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(real).st_mode)
    except OSError:
        return False
