"""Judging whether a confined command failed because its grant kept it from a host."""

import re
from contextlib import suppress
from errno import ECONNREFUSED

from ralx.runtime.grants import guesses, remedies, summaries
from ralx.runtime.grants.complaints import Complaint, address_in
from ralx.runtime.grants.summaries import ran_under
from ralx_workers.sandbox.network import hosts
from ralx_workers.sandbox.policy import Grant, Layer

_WANTS_NO_NETWORK = r" --(no-index|offline)\b"
_USE_THE_PROXY = r"curl|wget|git|pip[\d.]*|uvx?|np[mx]|pnpm|yarn|cargo|go"
_ONLY_BY_PROXY = (
    "a program reaches an allowed host only through the proxy that HTTPS_PROXY and HTTP_PROXY name"
)


def of_complaint(grant: Grant, argv: list[str], complaint: Complaint) -> str | None:
    line = " ".join(guesses.words_of(argv))
    target = _target(complaint.text) or _target(line)
    if target is None and re.search(_WANTS_NO_NETWORK, line):
        return None
    targets = [target] if target else []
    for layer in grant:
        if layer.offline and re.search(r"\b(bind|listen)\b", complaint.text):
            return ran_under(layer, summaries.network, "`loopback` would let it run a server for the session")
        if layer.offline:
            return ran_under(layer, summaries.network, remedies.for_hosts(layer, targets))
    limits = [layer for layer in grant if layer.hosts is not None]
    if not limits or (target and hosts.is_loopback(target.host) and not _is_listening(target.port)):
        return None
    uses_proxy = any(re.fullmatch(_USE_THE_PROXY, name) for name in guesses.programs(argv))
    for layer in limits:
        if target is None or _verdict(layer, target) == "refused":
            remedy = remedies.for_hosts(layer, targets)
            return ran_under(layer, summaries.network, remedy, None if uses_proxy else _ONLY_BY_PROXY)
    if uses_proxy and complaint.error == ECONNREFUSED:
        return None
    return ran_under(limits[0], summaries.network, _ONLY_BY_PROXY)


def of_refused_hosts(grant: Grant, refused: list[str]) -> str | None:
    targets = []
    for authority in refused:
        with suppress(ValueError):
            targets.append(hosts.target_of(authority, 443))
    lines = []
    for layer in grant:
        verdicts = {one: _verdict(layer, one) for one in targets if layer.hosts is not None}
        if missing := [one for one, verdict in verdicts.items() if verdict != "admitted"]:
            is_private = "if public" in verdicts.values()
            why = "a wildcard admits no name that has a private address" if is_private else None
            lines.append(ran_under(layer, summaries.network, why, remedies.for_hosts(layer, missing)))
    return "\n".join(lines) or None


def _target(text: str) -> hosts.Target | None:
    if (address := address_in(text)) and 0 < address[1] < 2**16:
        host, port = address
        with suppress(ValueError):
            return hosts.target_of(f"[{host}]" if ":" in host else host, port)
    return None


def _verdict(layer: Layer, target: hosts.Target) -> hosts.Verdict:
    return hosts.judge((layer.hosts or (),), target)


def _is_listening(port: int) -> bool:
    """On the machine's own network. If nothing is, the command would have been refused there too."""
    import psutil

    try:
        found = psutil.net_connections("tcp")
    except (OSError, psutil.Error):
        return True
    return any(one.status == psutil.CONN_LISTEN and one.laddr and one.laddr.port == port for one in found)
