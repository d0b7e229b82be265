"""Chooses the model, its server and its key from the flags and the environment."""

import ipaddress
import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from ralx.agent.conversation import ModelError
from ralx.agent.providers import keys

INSTALL = "run pip install '.[agent]' in your clone of ralx"

_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
PROVIDERS = tuple(_DEFAULT_URLS)

_VARIABLES = {"anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "openai": ("OPENAI_API_KEY",)}
_KEYS_BY_HOST = {
    "api.anthropic.com": _VARIABLES["anthropic"],
    "api.openai.com": _VARIABLES["openai"],
    "openrouter.ai": ("OPENROUTER_API_KEY",),
}
"""Each of these hosts is sent its own key and no other, whichever protocol is used."""


@dataclass(frozen=True)
class Endpoint:
    provider: str
    """The protocol, which is also the name of its SDK."""
    model: str
    base_url: str
    key: str = field(default="", repr=False)
    variable: str = ""
    """The environment variable that held the key, or that should have held it."""

    @property
    def host(self) -> str:
        """The server's name for messages. It leaves out any password in the URL."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def is_local(self) -> bool:
        name = urlsplit(self.base_url).hostname or ""
        try:
            return ipaddress.ip_address(name).is_loopback
        except ValueError:
            return name == "localhost"


def choose(provider: str | None, model: str | None, base_url: str | None) -> Endpoint:
    """Fill in what the flags leave out, or raise `ModelError`.

    This takes the keys out of the environment, so call it once, before any session or launcher exists.
    """
    found = keys.take_from_environment()
    model = model or os.environ.get("RALX_MODEL", "").strip()
    provider = provider or _likely_provider(model, base_url, found)
    if provider not in PROVIDERS:
        raise ModelError(f"there is no provider {provider!r}: pass --provider {' or '.join(PROVIDERS)}")
    if find_spec(provider) is None:
        raise ModelError(f"the {provider} SDK is missing: {INSTALL}")
    source = "--base-url" if base_url else f"{provider.upper()}_BASE_URL"
    url = (base_url or os.environ.get(source, "")).strip() or _DEFAULT_URLS[provider]
    host = _host_of(url, source)
    variables = _KEYS_BY_HOST.get(host, _VARIABLES[provider])
    if host == "openrouter.ai":
        # OpenRouter's guides put its key in the SDK's variable, and only the prefix shows whose key it is.
        variables += tuple(name for name in _VARIABLES[provider] if found.get(name, "").startswith("sk-or-"))
    variable = next((name for name in variables if name in found), variables[0])
    key = found.get(variable, "")
    if not key and host in _KEYS_BY_HOST:
        raise ModelError(f"{host} needs a key: set {variable}, or pass --base-url for a local server")
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"{variable} holds a character that no key has: set it to the key alone")
    if not model:
        raise ModelError("no model is named: pass --model NAME, or set RALX_MODEL")
    # Anthropic's SDK adds the /v1 that OpenAI's expects to be given.
    url = url.rstrip("/").removesuffix("/v1" if provider == "anthropic" else "/chat/completions")
    return Endpoint(provider, model, url, key, variable)


def _likely_provider(model: str, base_url: str | None, found: dict[str, str]) -> str:
    if base_url:
        return "anthropic" if _host_of(base_url, "--base-url") == "api.anthropic.com" else "openai"
    ready = [
        provider
        for provider in PROVIDERS
        if found.keys() & _VARIABLES[provider] or os.environ.get(f"{provider.upper()}_BASE_URL")
    ]
    if model.startswith("claude") and not (ready == ["openai"] and os.environ.get("OPENAI_BASE_URL")):
        return "anthropic"
    if model.startswith("gpt") and not (ready == ["anthropic"] and os.environ.get("ANTHROPIC_BASE_URL")):
        return "openai"
    if not ready:
        raise ModelError(
            "no key is set: set ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --base-url for another server"
        )
    return ready[-1]


def _host_of(url: str, source: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return parts.hostname
    except ValueError:
        pass
    raise ModelError(f"{source} is not an http or https URL: write it like http://localhost:11434/v1")
