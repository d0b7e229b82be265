import pytest

from ralx.host.worker_names import find_workers

NAMES = {1: ["build", "$b"], 2: ["build"], 3: ["build-docs"], 4: ["1"], 5: ["77up"], 6: []}


@pytest.mark.parametrize(
    ("given", "exactly", "by_prefix"),
    [
        ("1", [1], [1]),
        ("6", [6], [6]),
        ("build", [2], [2]),
        ("$b", [1], [1]),
        ("bu", [], [2, 3]),
        ("77", [], []),
        ("docs", [], []),
        ("", [], [1, 2, 3, 4, 5, 6]),
    ],
)
def test_an_id_comes_before_a_name_which_means_the_newest_and_a_name_before_a_prefix(
    given, exactly, by_prefix
):
    assert find_workers(given, NAMES) == exactly
    assert find_workers(given, NAMES, by_prefix=True) == by_prefix
