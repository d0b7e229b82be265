"""Reads the files that `--env-file` names. Nothing in them is run."""

import io
import os
from collections.abc import Sequence

import click
from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from ralx.runtime.environment import under
from ralx_workers.sandbox.policy import Grant


def read_env_files(paths: Sequence[str], grant: Grant) -> dict[str, str]:
    """A later file wins. `${NAME}` sees no variable that the grant hides. An error never quotes the file."""
    found: dict[str, str] = {}
    inherited = under(grant, os.environ)
    visible = {**inherited}
    for path in paths:
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                text = file.read()
        except OSError as error:
            raise click.UsageError(f"cannot read --env-file {path}: {error.strerror}") from None
        for key, value, (written, line), is_wrong in parse_stream(io.StringIO(text)):
            if is_wrong or "\0" in written or "=" in (key or ""):
                line += written[: len(written) - len(written.lstrip())].count("\n")
                raise click.UsageError(f"--env-file {path}: line {line} is not NAME=VALUE")
            if key is None or value is None or key in ("PWD", "OLDPWD"):
                continue
            if not written.partition("=")[2].lstrip().startswith("'"):
                value = "".join(part.resolve(visible) for part in parse_variables(value))
            found[key] = value
            visible.update(under(grant, {key: value}))
    return found
