"""The keyword arguments of the Python API, checked and turned into what the executor takes."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, TypeAlias, cast

import ralx
import ralx_workers
from ralx.api import grants
from ralx.api.in_worker import call_each
from ralx_workers import SpawnOptions, parse_size, system
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.pickling import pack_grant

Profile: TypeAlias = str | os.PathLike[str] | grants.Grant
Profiles: TypeAlias = Profile | Sequence[Profile]
Place: TypeAlias = Literal["here", "cluster"]
Resources: TypeAlias = Mapping[str, float]


def placed(options: SpawnOptions, on: Place | None, resources: Resources | None) -> SpawnOptions:
    """None leaves an option as it is."""
    if on not in (None, "here", "cluster"):
        raise ValueError(f"on takes 'here' or 'cluster', not {on!r}")
    if not isinstance(resources, Mapping | None):
        raise TypeError(f"resources takes a dict such as {{'GPU': 1}}, not {resources!r}")
    if on is not None:
        options = options._replace(is_local=on == "here")
    return options if resources is None else options._replace(resources=dict(resources)).checked()


def label_of(function: object, label: str | None = None) -> str:
    if label is None:
        while isinstance(function, partial):
            # A chunk of a `map` goes by the name of its function.
            function = function.args[0] if function.func is call_each else function.func
        return str(getattr(function, "__name__", type(function).__name__))
    if not isinstance(label, str):
        raise TypeError(f"a label must be a string, not a value of type {type(label).__name__}")
    return label


def seats_of(max_workers: int | None) -> int:
    if max_workers is None:
        return system.cpu_count()
    if not hasattr(max_workers, "__index__") or max_workers < 1:
        raise ValueError(f"max_workers must be greater than 0 and a whole number, not {max_workers!r}")
    return int(max_workers)


def check_process_arguments(mp_context: Any, initializer: object, max_tasks_per_child: object) -> None:
    """Refuse what `ProcessPoolExecutor` refuses, so that a program can switch either way."""
    if mp_context is not None and not hasattr(mp_context, "get_start_method"):
        raise TypeError(f"mp_context must come from multiprocessing.get_context, not be {mp_context!r}")
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")
    if max_tasks_per_child is None:
        return
    if not isinstance(max_tasks_per_child, int):
        raise TypeError("max_tasks_per_child must be an integer")
    if max_tasks_per_child < 1:
        raise ValueError("max_tasks_per_child must be >= 1")
    if mp_context is not None and mp_context.get_start_method(allow_none=False) == "fork":
        raise ValueError("max_tasks_per_child is incompatible with the 'fork' start method: drop one of them")


_ON_DEMAND = [
    f"ralx.api.{name}*" for name in ("confined_environment", "forward_logs", "handle", "lending", "loans")
]


def modules_of(preload: Sequence[str]) -> list[str]:
    """The modules that the launcher imports when it is to run callables."""
    names = list(preload)
    if isinstance(preload, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"preload takes a list of module names, such as ['numpy'], not {preload!r}")
    return [*names, *_ON_DEMAND, "ralx.api.in_worker"]


def size_of(memory: int | str | None) -> int | None:
    return None if memory is None else parse_size(str(memory))


def grant_of(capabilities: Profiles | None, has_cluster: bool = False) -> Grant:
    """Only None, `()` and `[]` confine nothing. Any other empty value may have meant "allow nothing"."""
    if capabilities is None or (isinstance(capabilities, list | tuple) and not capabilities):
        return ()
    listed = _profiles(capabilities)
    written = [grants.layer_of(each, has_cluster) for each in listed if isinstance(each, grants.Grant)]
    loaded: Grant = ()
    if names := [os.fsdecode(each) for each in listed if not isinstance(each, grants.Grant)]:
        from ralx.host import profiles

        loaded = profiles.load(names, os.getcwd())
    return *loaded, *(layer for layer in written if layer.restricts)


def _profiles(capabilities: object) -> list[Profile]:
    """A string lists profiles with commas, as the flag does."""
    if isinstance(capabilities, str):
        return [name.strip() for name in capabilities.split(",")]
    is_list = isinstance(capabilities, Iterable) and not isinstance(capabilities, Mapping)
    names: list[Any] = list(cast(Iterable[Any], capabilities)) if is_list else [capabilities]
    if not names or not all(isinstance(name, str | os.PathLike | grants.Grant) for name in names):
        raise TypeError(
            "capabilities takes a profile, such as 'read-only' or the path of a .ral file, or a "
            f"ralx.Grant, or a list of them, not {capabilities!r}"
        )
    return names


def packed_grant(grant: Grant, has_cluster: bool) -> bytes:
    """The grant for a callable's worker, widened so that it can still import."""
    widen = _WidenedOnArrival if has_cluster else _widened
    return pack_grant(
        tuple(
            layer._replace(fs=layer.fs._replace(read=widen(layer.fs.read))) if layer.fs else layer
            for layer in grant
        )
    )


def _widened(readable: Iterable[str]) -> tuple[str, ...]:
    return *readable, *_installation()


class _WidenedOnArrival(tuple[str, ...]):
    """Each machine has its installation in a place of its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _widened, (tuple(self),)


@cache
def _installation() -> tuple[str, ...]:
    """What every callable may read: Python itself, the packages installed for it, and ralx."""
    import site
    import sysconfig

    paths = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    paths += site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
    # With these it can start another interpreter, as `multiprocessing` does.
    library = map(sysconfig.get_config_var, ("LIBDIR", "INSTSONAME"))
    files = sys.executable, os.path.join(sys.prefix, "pyvenv.cfg"), "{}/{}".format(*library)
    paths += filter(os.path.isfile, filter(None, files))
    if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        # There the standard library links to an OpenSSL, an SQLite and a zlib that lie beside it.
        paths.append(os.path.join(sys.base_prefix, "lib"))
    paths += [*ralx.__path__, *ralx_workers.__path__]
    return tuple(dict.fromkeys(map(os.path.realpath, paths)))
