"""The small worlds of a named session. Their scripts are as in scenarios.py.

A name of one letter is a worker, and any other is a front end, which attaches, makes its moves and detaches.
If its first move is `after`, it attaches once those others have gone. What is due in the end goes to `last`.
"""

from model.scenarios import (
    CLEAR,
    CRASH,
    DEATH,
    INTERRUPT,
    KILL,
    agent,
    job,
    par_job,
    probed,
    role,
    scenario,
)


def named(*kinds_of_fault, **rest):
    return scenario(*kinds_of_fault, last="deliver", **rest)


QUICK = {
    "a job outlives its front end": named(DEATH, CRASH, one="start a", a=job("surface; surface")),
    "a server dies as it recovers": named(CRASH, faults=2, one="start a", a=job()),
    "two turns and a crash": named(CRASH, one="notify; spawn a; deliver", a=""),
    "an await is asked again": named(CRASH, one="spawn a; join a; join a", a="surface"),
    "an await is interrupted": named(INTERRUPT, one="spawn a; join a", a="surface; surface"),
    "a clear and a crash": named(CRASH, one=f"start a; {CLEAR}", a=job()),
    "a clear spares the others": named(one="start a", two="after one; notify; clear cancelling", a=job()),
    "a loan is cleared": named(DEATH, CRASH, one="notify; borrow; clear keeping | skip; use_loan"),
    "two boundaries": named(one="notify", two="notify; attend"),
    "a spawn after a crash": named(CRASH, max_workers=1, one="spawn a; spawn b", a=par_job(), b=par_job()),
    "a worker awaits a repeat": named(DEATH, one="spawn a; spawn b; deliver", a="", b=role("join a", "a")),
    "a sub-agent's worker is awaited": named(DEATH, one="spawn a; wait b", a=agent("spawn b; deliver"), b=""),
    "an item is cancelled": named(max_workers=1, one="spawn a; spawn b; cancel b", a=par_job(), b=par_job()),
    "a par loses its front end or its server": named(DEATH, CRASH, one="par a", a=par_job()),
    "a wait for two": named(one="start a; start b; wait a b", a=job(), b=job(needs="a")),
}

LONG = {
    "two front ends race for a third's job": named(
        DEATH, CRASH, one="start a", two="after one; deliver", three="after one; wait a", a=job("surface")
    ),
    "three deaths in a row": named(
        DEATH, CRASH, KILL, faults=3, one="start a; deliver", a=job("surface; notify; surface")
    ),
    "a worker takes in a batch as the server dies": named(
        CRASH, KILL, faults=2, one="start a", a=job("surface; spawn b; join b; surface"), b="surface"
    ),
    "a worker awaits a job of the last server": named(
        CRASH, DEATH, faults=2, one="spawn a; spawn b; join a | deliver", a="surface", b=role("join a", "a")
    ),
    "a sub-agent outlives its front end": named(
        DEATH,
        CRASH,
        one="start a",
        two="after one; wait b",
        a=agent("spawn b; attend", is_job=True),
        b="surface",
    ),
    "one front end clears beside another": named(
        CRASH, one=f"start a; {CLEAR}", two="notify", a=job("surface")
    ),
    "a job is cleared while another front end has it": named(
        CRASH, DEATH, one=f"start a; {CLEAR}", two="wait a", a=job("surface")
    ),
    "a cleared job spawns": named(CRASH, one=f"spawn a; {CLEAR}; deliver", a="spawn b", b="notify"),
    "a queue with a retry and a need": named(
        CRASH,
        max_workers=1,
        one="start a; start b",
        two="after one; wait a b",
        a=probed("surface; fail / surface; get_ready", retries=1),
        b=job(needs="a"),
    ),
    "a job is replaced": named(
        CRASH, one="start a; start c", two="after one; start b a", a=job(), b=job(), c=job(needs="a")
    ),
    "a par fails": named(
        DEATH, CRASH, INTERRUPT, faults=2, one="par a b", a=par_job("fail | surface"), b=par_job()
    ),
}
