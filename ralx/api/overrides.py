"""`with_options(env=, cwd=)`: how a view's tasks differ from the caller in environment and directory."""

import os
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from ralx.api.grants import Path
from ralx.api.in_worker import CallerEnvironment
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.surroundings import variables_of

Variables: TypeAlias = Mapping[str, Path | None]


class Overrides(NamedTuple):
    variables: Mapping[bytes, bytes | None] = {}
    """None removes one."""
    cwd: str = ""
    """Relative to the caller's directory at the `submit`."""
    grant: Grant = ()
    """It hides some of the caller's variables, but none of `variables`."""

    def changed(self, env: Variables | None, cwd: Path | None) -> "Overrides":
        if not isinstance(env, Mapping | None):
            raise TypeError(f"env takes a dict of variables, not a value of type {type(env).__name__}")
        variables = dict(self.variables)
        for name, value in (env or {}).items():
            key = _encoded(name, "a name in env")
            if not key or b"=" in key:
                raise ValueError(f"{name!r} cannot be the name of an environment variable")
            variables[key] = None if value is None else _encoded(value, f"env[{name!r}]")
        if cwd is None:
            return self._replace(variables=variables)
        if not (directory := os.fsdecode(_encoded(cwd, "cwd"))):
            raise ValueError("cwd cannot be empty: write '.' for the present directory")
        return self._replace(variables=variables, cwd=os.path.join(self.cwd, directory))

    def over(self, caller: CallerEnvironment) -> CallerEnvironment:
        if self.grant:
            caller = caller.under(self.grant)
        if self.variables:
            merged = {**variables_of(caller.environment), **self.variables}
            entries = [name + b"=" + value for name, value in merged.items() if value is not None]
            caller = caller._replace(
                environment=b"\0".join(entries), chosen=(*caller.chosen, *self.variables)
            )
        if self.cwd:
            # The task must still find the modules that the caller found through a relative entry.
            path = [os.path.join(caller.cwd, entry) for entry in caller.path]
            caller = caller._replace(cwd=os.path.join(caller.cwd, self.cwd), path=path)
        return caller


def _encoded(text: Path, what: str) -> bytes:
    if not isinstance(text, str | bytes | os.PathLike):
        raise TypeError(f"{what} must be a string or a path, not a value of type {type(text).__name__}")
    if b"\0" in (encoded := os.fsencode(text)):
        raise ValueError(f"{what} cannot contain a NUL character")
    return encoded
