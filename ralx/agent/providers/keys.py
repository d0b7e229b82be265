"""Takes the providers' keys out of this process's environment, where commands and spawns would find them."""

import os
from collections.abc import Iterable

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


def header_secrets(values: Iterable[str]) -> set[str]:
    """Each header's value, and the token in one such as `Bearer TOKEN`."""
    return {secret for value in values if value for secret in (value, value.split()[-1])}


def take_from_environment() -> dict[str, str]:
    """Remove and return every provider's key. Any other variable that holds a copy of one goes too."""
    found = {name: os.environ[name].strip() for name in VARIABLES if name in os.environ}
    secrets = [key for key in found.values() if len(key) >= SHORTEST_SECRET]
    copies = [name for name, value in os.environ.items() if any(key in value for key in secrets)]
    # A header may hold a project's name, which is no reason to remove a PATH that has it inside.
    lines = [line for name in found if name.endswith("_HEADERS") for line in found[name].split("\n")]
    words = header_secrets(line.partition(":")[2].strip() for line in lines)
    words = {word for word in words if len(word) >= SHORTEST_SECRET}
    copies += [name for name, value in os.environ.items() if words & {value.strip(), *value.split()}]
    names = {*found, *copies}
    for name in names:
        del os.environ[name]
    if names:
        system.erase_initial_variables({os.fsencode(name) for name in names})
    return {name: key for name, key in found.items() if key}
