"""The table of what a machine cannot do."""

import pytest

from ralx_workers.sandbox.shortfalls import Machine, shortfalls

EVERYWHERE = {"outside socket", "outside signal"}
NO_NAMESPACES = {"git", "beside a secret", "terminal", "shared memory"}


@pytest.mark.parametrize(
    ("machine", "topics"),
    [
        (Machine(9), set()),
        (Machine(1), {"rename"}),
        (Machine(9, no_namespaces="refused"), NO_NAMESPACES),
        (Machine(4, lacking=(("sockets", "refused"), ("metadata", "refused"))), {"unix server", "chown"}),
    ],
)
def test_a_machine_has_only_its_own_rows(machine, topics):
    assert {row.topic for row in shortfalls(machine)} == EVERYWHERE | topics
