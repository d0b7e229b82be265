"""Reaching a scheduler: under TLS, by a file, not at all, and the throwaway cluster of `--cluster local`."""

import socket
import ssl
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from distributed import Security

from cluster.dask_processes import Dask
from ralx.host.cluster import cluster_at
from ralx_workers import Cancellation, Refused, Rules, SpawnOptions
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.sandbox.policy import Layer
from ralx_workers.wire.pickling import pack_grant


def supervisor_at(address):
    return closing(Supervisor(lambda _: None, Rules(cluster=cluster_at(str(address), preload=()))))


def run(supervisor, task, **options):
    supervisor.reach_cluster()
    port = supervisor.port(lambda *_: None)
    return port.join([port.spawn(task, SpawnOptions("task", **options))], Cancellation())[1].value()


def refusal(address):
    with supervisor_at(address) as supervisor, pytest.raises(Refused) as caught:
        supervisor.reach_cluster()
    return str(caught.value)


def tls_variables(path):
    """Dask's own settings, for a new key that is its own authority."""
    made = Security.temporary()
    path.write_text(made.tls_client_key + made.tls_client_cert)
    names = ["CA_FILE", *(f"{role}__CERT" for role in ("CLIENT", "SCHEDULER", "WORKER"))]
    return {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name in names}


@pytest.mark.cluster
def test_a_cluster_under_tls_takes_only_a_host_with_its_keys(tmp_path, monkeypatch):
    ours = tls_variables(tmp_path / "ours.pem")
    with Dask(tmp_path, "--protocol=tls", env=ours) as dask:
        dask.add_worker("one", "--protocol=tls", env=ours)
        assert "whether it wants tls://" in refusal(dask.address.replace("tls", "tcp"))
        assert "needs TLS settings" in refusal(dask.address)
        for name, value in tls_variables(tmp_path / "other.pem").items():
            monkeypatch.setenv(name, value)
        assert "certificate verify failed" in refusal(dask.file)
        for name, value in ours.items():
            monkeypatch.setenv(name, value)
        with supervisor_at(dask.file) as supervisor:
            assert dask.address.startswith("tls://") and run(supervisor, lambda *_: 7) == 7


@pytest.mark.cluster
def test_a_scheduler_that_cannot_be_reached_is_named_with_the_cause(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*unused.getsockname())
        assert refusal(address) == f"cannot reach the scheduler at {address}: Connection refused"
        unused.listen()
        assert refusal(address).endswith("nothing there answers as a Dask scheduler would")
    assert refusal(tmp_path / "none.json").startswith(
        f"cannot read the scheduler file {tmp_path}/none.json: No such"
    )


@pytest.mark.cluster
def test_a_last_try_that_had_no_time_does_not_hide_a_refusal():
    program = """if True:
        import asyncio, sys
        from ralx_workers import Cluster, Refused
        from ralx_workers.dask_client import connecting

        async def out_of_time(*_, **__):
            raise OSError("Timed out") from TimeoutError()

        connecting.comm.connect = out_of_time
        try:
            asyncio.run(connecting.connect(Cluster(sys.argv[1], ""), "", "", None))
        except Refused as refusal:
            print(refusal)
    """
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*unused.getsockname())
        said = subprocess.check_output([sys.executable, "-c", program, address], text=True)
    assert said == f"cannot reach the scheduler at {address}: Connection refused\n"


def test_the_local_cluster_listens_only_under_tls_and_its_keys_are_in_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("SECRET", "of the host")
    with supervisor_at("local") as supervisor:
        supervisor.reach_cluster()
        [client] = [each for each in psutil.Process().children() if "dask_client" in " ".join(each.cmdline())]
        pid = client.pid

        def pry(port, scope):
            import os

            try:
                return [os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
            except PermissionError:
                return [os.environ.get("SECRET", "hidden")]

        assert any("ralx-keys" in name for name in run(supervisor, pry))
        assert run(supervisor, pry, grant=pack_grant((Layer(offline=True),))) == ["hidden"]
        assert not [*tmp_path.iterdir()]
        listening = [each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
        addresses = [each.laddr for each in listening if each.pid == client.pid]
        assert [address.ip for address in addresses] == ["127.0.0.1"] * 2
        stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
        for address in addresses:
            with (
                stranger.wrap_socket(socket.create_connection(address)) as peer,
                pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
            ):
                peer.recv(1)
