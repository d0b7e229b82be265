"""Which variables look like secrets. Whichever process makes an environment for a grant uses this."""

import os
import re
from collections.abc import Mapping

from ralx_workers.sandbox.policy import Grant

AGENT_SOCKETS = (
    *("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "GNOME_KEYRING_CONTROL", "DBUS_SESSION_BUS_ADDRESS"),
    *("VSCODE_GIT_IPC_HANDLE", "VSCODE_IPC_HOOK_CLI"),
)
_NAMES = {
    *AGENT_SOCKETS,
    *("SSH_AGENT_PID", "KRB5CCNAME", "XAUTHORITY", "BW_SESSION", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
}
_NAME = re.compile(
    r"PASSWORD|PASSWD|PASSPHRASE|SECRET(?!AR)|CREDENTIAL|TOKEN(?!I[SZ])|^OP_SESSION_|_PWD$"
    r"|(API|ACCESS|PRIVATE|AUTH|LICENSE|MASTER|SIGNING|ENCRYPTION|SSH|APP)KEY|(SSH|DB)PASS"
    r"|(^|_)(KEYS?|PASS|PW|PAT|AUTH|AUTHORIZATION|CREDS?|JWT|BEARER|COOKIES?|DSN|WEBHOOK)\d*(_|$)"
    r"|CONNECTION_?STRING|(CUSTOM|OTLP|OTLP_[A-Z]+)_HEADERS$"
)
_SETTING = re.compile(
    r"(^|_)(MAX|MIN|NUM)_(\w+_)?TOKENS$|(^|_)(PUBLIC|PUBLISHABLE)_KEY$|^GIT_CONFIG_KEY_\d+$"
    r"|_(TIMEOUT|TTL|LIMIT|LENGTH|ENABLED|DISABLED|BINDINGS)$"
)
"""Names that have one of those words, and are innocent."""
_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s]+@|https?://[\w-]{20,}@|PRIVATE KEY( BLOCK)?-----|AGE-SECRET-KEY-"
    r"|(?i:(password|passwd|secret|token|api_?key|accountkey)\"?\s*(=|\":)\s*[^\s;&]|authorization['\"]?\s*[:=])"
    r"|(?<![\w/.-])(gh[pousr]_\w{20}|github_pat_\w{20}|glpat-[\w-]{20}|sk-[\w-]{20}|[sr]k_live_\w{16}|xox[abeprs]-\w"
    r"|(AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30}|npm_[A-Za-z0-9]{36}|pypi-AgE|eyJ[\w-]{8,}\.eyJ)"
    r"|hooks\.slack\.com/services/"
)


def looks_secret(name: str, value: str) -> bool:
    words = re.sub(r"[^A-Z0-9]", "_", name.upper())
    by_name = name in _NAMES or (_NAME.search(words) and not _SETTING.search(words))
    return bool(by_name or _VALUE.search(value))


def hidden(grant: Grant, env: Mapping[str, str]) -> set[str]:
    """The names that the grant takes out of an environment."""
    lists = [layer.secrets.allowed_variables for layer in grant if layer.secrets is not None]
    return {
        name
        for name, value in (env.items() if lists else ())
        if any(name not in allowed for allowed in lists) and looks_secret(name, value)
    }


def without_secrets(grant: Grant, env: Mapping[str, str]) -> dict[str, str]:
    names = hidden(grant, env)
    kept = {name: value for name, value in env.items() if name not in names}
    # Git does not start if one of these is missing.
    return kept | {name: "" for name in names if re.fullmatch(r"GIT_CONFIG_VALUE_\d+", name)}


def socket_in(name: str, value: str) -> str | None:
    """The real path of the socket, or of the sockets' folder, that an agent's variable names."""
    found = re.match(r"(?:unix:(?:[^;]*,)?path=)?(/[^:,;]*)", value) if name in AGENT_SOCKETS else None
    return os.path.realpath(found[1]) if found else None
