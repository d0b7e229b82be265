"""Reaching a scheduler, and putting our relay in it. The Dask client's process."""

import asyncio
import json
import os
import pickle
from contextlib import AsyncExitStack, suppress
from typing import Any

import distributed
from distributed import comm

from ralx_workers.cluster import LOCAL, Cluster
from ralx_workers.port import Refused
from ralx_workers.wire.cluster_messages import LEASE

_PATIENCE = 3.0
"""For a scheduler that is just starting to listen."""
_LEAVING = 1.0


class _InstallRelay:
    """It is unpickled as a function. A pickle of a function's code would need the same Python."""

    def __reduce__(self) -> tuple[Any, ...]:
        body = "exec(text, scope) or scope['Relay'](dask_scheduler, *arguments) and None"
        return eval, (f"lambda text, scope, arguments, dask_scheduler: {body}", {})


async def connect(cluster: Cluster, name: str, relay_text: str, stack: AsyncExitStack) -> tuple[Any, Any]:
    """A Dask client, and a comm to the relay. `stack` closes them. Raises `Refused`."""
    if cluster.address == LOCAL:
        from ralx_workers.dask_client.local import start_local_cluster

        address, security = await start_local_cluster()
    else:
        address = _address_in(cluster)
        security = pickle.loads(cluster.security) if cluster.security else distributed.Security()
    try:
        arguments = _connection_arguments(address, security)
        async with asyncio.timeout(2 * _PATIENCE):  # Dask's own limit leaves out its handshake.
            relay = await _open_comm(address, arguments)
        stack.callback(relay.abort)
        async with asyncio.timeout(10 * _PATIENCE):
            client = distributed.Client(
                address, security=security, name=name, asynchronous=True, set_as_default=False
            )
            stack.push_async_callback(_close, client)
            await client
            # Dask sends every 10 ms, so each submit would wait behind the release of the task before it.
            client.scheduler_comm.interval = 0.001
            await client.run_on_scheduler(_InstallRelay(), relay_text, {}, [name, LEASE * cluster.lost_after])
            await relay.write({"op": name, "is_host": True})
    except Exception as fault:
        raise Refused(f"cannot reach the scheduler at {address}: {_cause(fault)}") from None
    return client, relay


async def _open_comm(address: str, arguments: dict[str, Any]) -> Any:
    try:
        return await comm.connect(address, _PATIENCE, deserialize=False, **arguments)
    except OSError as fault:
        # Dask reports only its last try, which may have had next to no time. One more finds the true cause.
        if isinstance(fault.__cause__, TimeoutError):
            scheme, place = comm.parse_address(address)
            connector = comm.registry.get_backend(scheme).get_connector()
            (await connector.connect(place, deserialize=False, **arguments)).abort()
        raise


def _connection_arguments(address: str, security: Any) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = security.get_connection_args("client")
    except OSError as error:
        raise Refused(f"the files in Dask's TLS settings cannot be used ({_cause(error)})") from None
    if address.startswith("tls://") and arguments.get("ssl_context") is None:
        raise Refused(
            "it needs TLS settings: give Dask's `ca-file` and `client.cert`, under distributed.comm.tls"
        )
    return arguments


async def _close(client: Any) -> None:
    with suppress(Exception):
        await asyncio.wait_for(client.close(), _LEAVING)


def _address_in(cluster: Cluster) -> str:
    """Dask would wait for ever for a scheduler file that is missing."""
    if not os.path.isabs(given := cluster.address):
        return given
    try:
        with open(given, encoding="utf-8-sig") as file:
            return str(json.load(file)["address"])
    except OSError as error:
        raise Refused(
            f"cannot read the scheduler file {given}: {error.strerror}; "
            f"a cluster is such a file, an address such as tcp://HOST:8786, or `{LOCAL}`"
        ) from None
    except (ValueError, LookupError, TypeError):
        raise Refused(f"{given} is not a scheduler file: it should be JSON with an `address`") from None


def _cause(fault: BaseException) -> str:
    while fault.__cause__ is not None and not isinstance(fault, TimeoutError):
        fault = fault.__cause__
    if isinstance(fault, TimeoutError):
        return "nothing there answers as a Dask scheduler would"
    if isinstance(fault, ConnectionResetError) or "Stream is closed" in str(fault):
        return "it closed the connection; check that it is a Dask scheduler, and whether it wants tls://"
    return getattr(fault, "strerror", None) or str(fault) or type(fault).__name__
