"""A scheduler, a host and two machines, each in a network namespace of its own, with links that can be cut.

Each of the others has one link and one route, both to the scheduler. No link leads out of these namespaces,
and they have no names, so they end with their last processes.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack

ADDRESSES = {"scheduler": "192.0.2.1", "host": "192.0.2.2", "one": "192.0.2.3", "two": "192.0.2.4"}


def why_impossible():
    if missing := [name for name in ("ip", "nft", "unshare", "nsenter") if not shutil.which(name)]:
        return f"cutting links needs {' and '.join(missing)}: install iproute2, nftables and util-linux"
    if os.geteuid() != 0:
        return "cutting links needs root, to make network namespaces"
    tried = subprocess.run(["unshare", "--net", "nft", "list", "ruleset"], capture_output=True, text=True)
    return f"cutting links needs network namespaces: {tried.stderr.strip()}" if tried.returncode else ""


class Network(ExitStack):
    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self._holders = {name: self._new_namespace() for name in ADDRESSES}
            for name in ADDRESSES:
                self._run(name, "ip link set lo up")
            for name in ADDRESSES.keys() - {"scheduler"}:
                peer = f"peer name to-scheduler netns {self._holders[name].pid}"
                self._run("scheduler", f"ip link add name to-{name} type veth {peer}")
                for near, far in (name, "scheduler"), ("scheduler", name):
                    self._run(near, f"ip address add {ADDRESSES[near]} peer {ADDRESSES[far]} dev to-{far}")
                    self._run(near, f"ip link set to-{far} up")
            undo.pop_all()
        return self

    def under(self, name):
        """A command that runs the rest of its line there."""
        return "nsenter", f"--net=/proc/{self._holders[name].pid}/ns/net"

    def routes(self, name):
        return [line.split()[0] for line in self._run(name, "ip route").splitlines()]

    def cut(self, verdict, *ways):
        """Each way is a sender and a receiver. Cut one way, a reset reaches only the sender."""
        for sender, receiver in ways:
            resets = "tcp flags & rst == rst accept;" if len(ways) > 1 and verdict != "drop" else ""
            rule = f'{resets} iifname "to-{sender}" meta l4proto tcp {verdict};'
            chain = f"chain arriving {{ type filter hook input priority 0; {rule} }}"
            self._run(receiver, "nft -f -", f"table ip cut {{\n{chain}\n}}\n")

    def heal(self, *ways):
        for _, receiver in ways:
            self._run(receiver, "nft delete table ip cut")

    def _new_namespace(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(
            subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes)
        )
        self.callback(holder.kill)
        assert holder.stdout.readline(), "no namespace was made"
        return holder

    def _run(self, name, command, text=""):
        line = [*self.under(name), *command.split()]
        return subprocess.run(line, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
