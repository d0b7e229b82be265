"""Giving the code that came by value to the children that a task starts by spawn or forkserver.

Such a child would run the main script again to define it. There may be no script, or no guard in it.
"""

import sys
from functools import partial
from typing import Any

from ralx_workers import Refused, on_demand
from ralx_workers.wire import namespaces
from ralx_workers.wire.pickler import whole_module
from ralx_workers.wire.pickling import Pickled, pack


class _Modules:
    """`multiprocessing` copies a process's `_config` to its children, and loads it before their target."""

    def __reduce__(self) -> tuple[Any, ...]:
        from ralx.api.loans import Loans
        from ralx.api.packing import own_packer

        modules = [*map(whole_module, namespaces.arrived.values())]
        try:
            loans = Loans(own_packer().lender, is_for_one_process=True)
            return _arrive, (loans.pickle(partial(pack, modules, "__main__", None)).body,)
        except Refused as refusal:
            print(f"ralx: {refusal}", file=sys.stderr)  # The child may well need none of it.
            return _Modules, ()


def _arrive(body: bytes) -> _Modules:
    namespaces.open_task(Pickled(body, {}).open)
    return _Modules()


def pass_on_modules() -> None:
    on_demand.after_import("multiprocessing", lambda it: it.current_process()._config.update(ralx=_Modules()))
