"""D20: what keeps work from a machine gets one line with the cause, and labels are safe as Dask's keys."""

import os
import socket
import sys

import pytest

import ralx
from cluster.scene import Scene, eventually, troubles
from ralx_workers.dask_client import arrival
from ralx_workers.events import ClusterTrouble
from ralx_workers.wire.cluster_messages import FORMAT
from workers.rig import surfacing

pytestmark = pytest.mark.cluster

NO_RALX = "import sys; sys.modules['ralx'] = sys.modules['ralx_workers'] = None"
FLAWS = {
    "has no ralx: install ralx": NO_RALX,
    f"has ralx 0.0.1, and the host has ralx {ralx.__version__}": "import ralx; ralx.__version__ = '0.0.1'",
    "has another build of ralx": "import ralx_workers.wire.cluster_messages as m; m.FORMAT += 1",
}


@pytest.mark.parametrize("cause", FLAWS, ids=["none", "another", "another build"])
def test_a_machine_without_this_ralx_fails_the_work_if_alone_and_gets_none_beside_a_good_one(tmp_path, cause):
    with Scene(tmp_path, f"--preload={NO_RALX}") as scene:
        scene.add_worker("bad", f"--preload={FLAWS[cause]}", threads=4)
        alone = scene.host()
        for _ in range(2):
            message = alone.join(alone.spawn(surfacing())).outcome.message
            assert "the machine bad@" in message and cause in message and "\n" not in message
        scene.add_worker("good", threads=1)
        beside = scene.host()
        for host in (beside, alone):
            handles = [host.spawn(surfacing(), waits=False) for _ in range(8)]
            outcomes = [host.join(handle).outcome for handle in handles]
            assert {(each.kind, each.machine.split("@")[0]) for each in outcomes} == {("ok", "good")}
        [line] = troubles(beside)
        assert "the machine bad@" in line and cause in line and line.endswith("it gets no work")


def garbling(kind):
    """A machine's batches have one field too many in that kind of message."""
    batch = f"marshal.dumps([(m._NUMBERS[type(x)], *x, *[0] * (type(x) is m.{kind})) for x in all])"
    return (
        f"--preload=import marshal, ralx_workers.wire.cluster_messages as m; m.to_batch = lambda all: {batch}"
    )


def test_a_message_that_cannot_be_read_costs_only_its_machine(scene):
    scene.add_worker("late", garbling("Exited"), "--resources=LATE=1", waits=False)
    scene.add_worker("good", "--resources=GOOD=1", waits=False)
    scene.wait_for("late", "good")
    host, gate = scene.host(), scene.gate()
    innocent = host.spawn(surfacing(gate=gate, result=1), resources={"GOOD": 1})
    outcome = host.join(host.spawn(lambda *_: os._exit(3), waits=False, resources={"LATE": 1})).outcome
    assert outcome.is_lost and outcome.message == "its machine sent a message that cannot be read"
    scene.add_worker("early", garbling("Hello"), "--resources=EARLY=1")
    assert host.join(host.spawn(surfacing(), waits=False, resources={"EARLY": 1})).outcome.kind != "ok"
    gate.open()
    assert host.join(innocent).value() == 1
    late, early = [line for line in troubles(host, 2) if "cannot be read" in line]
    assert late.startswith("the machine late@") and early.startswith("a machine sent")


def test_a_wait_for_a_first_machine_and_then_for_resources_is_explained_once(scene):
    host = scene.host()
    plain = [host.spawn(surfacing(), waits=False) for _ in range(2)]
    needy = [host.spawn(surfacing(), "train", waits=False, resources={"GPU": 2}) for _ in range(2)]
    troubles(host)
    scene.add_worker("small", "--resources=GPU=1")
    assert [host.join(handle).outcome.kind for handle in plain] == ["ok", "ok"]
    host.port.cancel(needy[0])
    assert host.join(needy[0]).outcome.is_quiet
    scene.add_worker("large", "--resources=GPU=2")
    assert host.join(needy[1]).outcome.machine.startswith("large@")
    assert [each.text for each in host.of(ClusterTrouble)] == [
        "the cluster has no workers yet; waiting for one",
        "no machine has the resources that 'train' needs (GPU: 2); waiting for one",
    ]


def test_a_wait_for_machines_that_dask_has_paused_is_explained(scene):
    scene.add_worker("first", "--memory-limit=10MB")
    eventually(lambda: "Pausing worker" in scene.log("first"))
    host = scene.host()
    handle = host.spawn(surfacing(), "train", waits=False)
    line = "Dask has paused every machine that could run 'train', for lack of memory; waiting for one"
    assert troubles(host) == [line]
    scene.add_worker("second")
    assert host.join(handle).outcome.machine.startswith("second@")


def test_any_label_is_in_its_key_and_many_labels_leave_few_names_in_the_scheduler(scene):
    host = scene.host()
    odd = [
        "",
        " ",
        "-",
        "<",
        "<b>x</b>",
        "(a, b)",
        "a\nb\x1b[2J",
        "\udcff",
        "é" * 5000,
        "0" * 32,
        "eval",
        "'",
    ]
    handles = [
        host.spawn(surfacing(), label, waits=False) for label in [*odd, *(f"n{n}" for n in range(110))]
    ]
    troubles(host)
    keys = scene.ask("client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))")
    assert {"<b>x</b>", "n0", "n109"} <= {key[-2] for key in keys}
    scene.add_worker("first")
    assert {host.join(handle).outcome.kind for handle in handles} == {"ok"}
    assert (
        scene.ask("client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.task_prefixes))") <= 101
    )
    assert "Traceback" not in scene.log("scheduler") + scene.log("first")


def test_a_flood_of_spawns_waits_in_the_host_and_holds_up_no_other_kind(scene):
    scene.add_worker("first")
    host = scene.host()
    flood = [host.spawn(surfacing(), waits=False, resources={"GPU": 1}) for _ in range(700)]
    assert host.run(surfacing(result=1)) == 1
    assert 500 <= scene.ask("client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))") < 520
    for handle in reversed(flood[:-2]):
        host.port.cancel(handle)
    scene.add_worker("second", "--resources=GPU=1")
    assert [host.join(handle).outcome.kind for handle in flood] == ["err"] * 698 + ["ok"] * 2


def test_a_machine_that_the_scheduler_knows_by_another_address_keeps_its_workers(scene):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = f"--listen-address=tcp://127.0.0.1:{port}", f"--contact-address=tcp://localhost:{port}"
    scene.add_worker("first", *addresses, host=None)
    host, gate = scene.host(), scene.gate()
    handle = host.spawn(surfacing(gate=gate, result=1))
    scene.add_worker("second", "--resources=GPU=1")
    host.spawn(surfacing(), resources={"GPU": 1})
    gate.open()
    assert host.join(handle).value() == 1


def test_another_python_is_named_ahead_of_all_else():
    own = "{}.{}".format(*sys.version_info)
    assert arrival._lack("0.0.1", "3.0", 0) == f"Python {own}, and the host has Python 3.0"
    assert arrival._lack(ralx.__version__, own, FORMAT) == ""
