"""Chooses the model, its server and its key from the flags and the environment."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from ralx.agent.conversation import ModelError
from ralx.agent.providers import keys

INSTALL = "run pip install '.[agent]' in your clone of ralx"

_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
PROVIDERS = ("anthropic", "openai", "openai-responses")
_PATHS = {"anthropic": "/v1", "openai": "/chat/completions", "openai-responses": "/responses"}
"""What each SDK adds to the URL that it is given. OpenAI's does not add the /v1."""

_VARIABLES = {"anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "openai": ("OPENAI_API_KEY",)}
_KEYS_BY_HOST = {
    "api.anthropic.com": _VARIABLES["anthropic"],
    "api.openai.com": _VARIABLES["openai"],
    "openrouter.ai": ("OPENROUTER_API_KEY",),
}
"""Each of these hosts is sent its own key and no other, whichever protocol is used."""
_HEADERS_BY_HOST = {
    "api.anthropic.com": "ANTHROPIC_CUSTOM_HEADERS",
    "api.openai.com": "OPENAI_CUSTOM_HEADERS",
    "openrouter.ai": "",
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    """The protocol, one of `PROVIDERS`. Here `openai` always means Chat Completions."""
    model: str
    base_url: str
    key: str = field(default="", repr=False)
    variable: str = ""
    """The environment variable that held the key, or that should have held it."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    max_reply_tokens: int | None = None

    @property
    def sdk(self) -> str:
        return self.provider.removesuffix("-responses")

    @property
    def secrets(self) -> set[str]:
        return ({self.key} | keys.header_secrets(value for _, value in self.headers)) - {""}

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


def choose(
    provider: str | None, model: str | None, base_url: str | None, max_reply_tokens: int | None = None
) -> Endpoint:
    """Fill in what the flags leave out, or raise `ModelError`.

    This takes the keys out of the environment, so call it once, before any session or launcher exists.
    """
    found = keys.take_from_environment()
    model = model or os.environ.get("RALX_MODEL", "").strip()
    provider = provider or _likely_provider(model, base_url, found)
    if provider not in PROVIDERS:
        raise ModelError(f"there is no provider {provider!r}: pass --provider {' or '.join(PROVIDERS)}")
    sdk = provider.removesuffix("-responses")
    if find_spec(sdk) is None:
        raise ModelError(f"the {sdk} SDK is missing: {INSTALL}")
    source = "--base-url" if base_url else f"{sdk.upper()}_BASE_URL"
    url = (base_url or os.environ.get(source, "")).strip() or _DEFAULT_URLS[sdk]
    host = _host_of(url, source)
    variables = _KEYS_BY_HOST.get(host, _VARIABLES[sdk])
    if host == "openrouter.ai":
        # OpenRouter's guides put its key in the SDK's variable, and only the prefix shows whose key it is.
        variables += tuple(name for name in _VARIABLES[sdk] if found.get(name, "").startswith("sk-or-"))
    variable = next((name for name in variables if name in found), variables[0])
    key = found.get(variable, "")
    if not key and host in _KEYS_BY_HOST:
        raise ModelError(f"{host} needs a key: set {variable}, or pass --base-url for a local server")
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"{variable} holds a character that no key has: set it to the key alone")
    if not model:
        raise ModelError("no model is named: pass --model NAME, or set RALX_MODEL")
    url = url.rstrip("/")
    # A region's host is such as eu.api.openai.com. A URL that names a protocol's own path gets that one.
    is_openai = f".{host}".endswith(".api.openai.com") and not url.endswith(_PATHS["openai"])
    if provider == "openai" and (is_openai or url.endswith(_PATHS["openai-responses"])):
        provider = "openai-responses"
    source = _HEADERS_BY_HOST.get(host, f"{sdk.upper()}_CUSTOM_HEADERS")
    headers = _headers(found.get(source, ""), source)
    url = url.removesuffix(_PATHS[provider])
    return Endpoint(provider, model, url, key, variable, headers, max_reply_tokens)


def _headers(text: str, source: str) -> tuple[tuple[str, str], ...]:
    """One `Name: value` a line. As in the SDKs, a line with no colon is skipped and a later name wins."""
    headers = {}
    for number, line in enumerate(text.split("\n"), 1):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if colon:
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and re.fullmatch("[\t -~]*", value)):
                raise ModelError(f"line {number} of {source} is no header: write `Name: value`, in ASCII")
            headers[name.title()] = value
    return tuple(headers.items())


def _likely_provider(model: str, base_url: str | None, found: dict[str, str]) -> str:
    if base_url:
        return "anthropic" if _host_of(base_url, "--base-url") == "api.anthropic.com" else "openai"
    ready = [
        provider
        for provider in _DEFAULT_URLS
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
