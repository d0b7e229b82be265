"""Takes the providers' keys out of this process's environment, where commands and spawns would find them."""

import os

from ralx_workers import system

VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_ADMIN_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_IDENTITY_TOKEN",
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_CUSTOM_HEADERS",
    "OPENROUTER_API_KEY",
)

SHORTEST_SECRET = 12
"""A shorter key is a local server's placeholder, such as `ollama`, and may well occur in innocent text."""


def take_from_environment() -> dict[str, str]:
    """Remove and return every provider's key. Any other variable that holds a copy of one goes too."""
    found = {name: os.environ[name].strip() for name in VARIABLES if name in os.environ}
    secrets = [key for key in found.values() if len(key) >= SHORTEST_SECRET]
    copies = [name for name, value in os.environ.items() if any(key in value for key in secrets)]
    names = {*found, *copies}
    for name in names:
        del os.environ[name]
    if names:
        system.erase_initial_variables({os.fsencode(name) for name in names})
    return {name: key for name, key in found.items() if key}
