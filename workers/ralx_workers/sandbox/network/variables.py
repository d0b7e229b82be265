"""The environment variables by which programs find a proxy. A command's owner uses this."""

from collections.abc import Mapping

_SET = ("http_proxy", "https_proxy", "all_proxy")
_NPM = ("npm_config_proxy", "npm_config_https_proxy")
"""These beat a proxy in the user's .npmrc, which the private network cannot reach."""
_KNOWN = frozenset(
    (
        *_SET,
        *_NPM,
        *(f"{prefix}_proxy" for prefix in ("no", "ftp", "ws", "wss", "socks", "grpc", "rsync", "pip")),
        *(f"{tool}_{scheme}_proxy" for tool in ("yarn", "global_agent") for scheme in ("http", "https")),
        *("npm_config_http_proxy", "npm_config_noproxy", "npm_config_no_proxy", "cargo_http_proxy"),
    )
)
_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0"


def naming(url: str, *, takes_loopback: bool) -> dict[str, str]:
    """With `takes_loopback`, the proxy decides whose loopback a port is on. Otherwise it is the session's."""
    found = dict.fromkeys(_SET, url) | ({} if takes_loopback else {"no_proxy": _LOOPBACK})
    found |= {name.upper(): value for name, value in found.items()}
    return found | dict.fromkeys(_NPM, url) | {"NODE_USE_ENV_PROXY": "1"}


def is_for_a_proxy(name: str) -> bool:
    return name[-5:] in ("proxy", "PROXY", "Proxy") and name.lower().replace("-", "_") in _KNOWN


def replaced(env: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str]:
    """Any other proxy is out of reach, and its URL may hold a password."""
    return {**{name: value for name, value in env.items() if not is_for_a_proxy(name)}, **ours}
