"""The small worlds that are searched.

A script is moves with `;` between them, and `|` between the choices for one move. A move is a `@step` of
processes.py and its arguments. After a `/` comes the script for the next attempt, and the last one repeats.
A worker finishes after its last move. The host then drops its handles, and takes whatever falls due. A name
that begins with "host" is a thread of the host.
"""

from functools import partial
from typing import NamedTuple

from model.world import FAULTS
from ralx_workers.limits import Limits
from ralx_workers.options import SpawnOptions, Team

KILL, INTERRUPT, NO_START, DEATH, CRASH, RERUN, CUT, NO_SCHEDULER = FAULTS


class Role(NamedTuple):
    scripts: tuple
    captures: str
    """The workers whose handles it is given, if its spawner has them."""
    needs: str
    options: SpawnOptions


class Scenario(NamedTuple):
    roles: dict
    faults: int
    """How many may happen in one run."""
    kinds_of_fault: tuple
    max_workers: int | None
    patience: float
    """Time passes only up to a deadline that is this near, so the default ceiling never ends a deadlock."""
    history: int
    unselected: str | None
    """The jobs that are dormant until something asks for them, or None if the world has no jobs."""


def role(script="", captures="", needs="", **options):
    return Role(tuple(map(_parse, script.split("/"))), captures, needs, SpawnOptions("", **options))


def _parse(script):
    moves = [move.split("|") for move in script.split(";") if move.strip()]
    return tuple(tuple(tuple(choice.split()) for choice in move) for move in moves)


def scenario(*kinds_of_fault, faults=1, max_workers=None, patience=0, history=0, unselected="", **scripts):
    roles = {name: role(each) if isinstance(each, str) else each for name, each in scripts.items()}
    roles = {name: each._replace(options=each.options._replace(label=name)) for name, each in roles.items()}
    has_jobs = any(each.options.is_job or each.options.retries for each in roles.values())
    unselected = unselected if has_jobs else None
    return Scenario(roles, faults, kinds_of_fault, max_workers, patience, history, unselected)


agent = partial(role, own_boundary=True)
held = partial(role, held=True)
par_item = partial(held, team=Team(2, 1, fail_fast=True))
task = partial(role, team=Team(1, 2, fail_fast=False))
job = partial(role, is_job=True, backoff=0)
probed = partial(job, ready_timeout=60)
service = partial(probed, service=True)
par_job = partial(job, held=True, team=Team(1, 3, fail_fast=True))
settled_job = partial(par_job, team=Team(2, 4, fail_fast=False))
CLEAR = "clear cancelling | clear keeping"

QUICK = {
    "the host and a worker claim one batch": scenario(
        KILL, INTERRUPT, host="spawn a; spawn b; join a", a="surface", b=role("join a", "a")
    ),
    "two workers claim one batch": scenario(
        host="spawn a; join a", a="spawn b; spawn c; join b; join c", b="", c=role("join b", "b")
    ),
    "a hand-over is interrupted": scenario(
        INTERRUPT, host="notify; spawn a; deliver | join a", a="surface; notify; surface"
    ),
    "a race, whose loser is cancelled": scenario(
        host="spawn a", a="spawn b; spawn c; race b c; cancel c", b="surface", c="hang"
    ),
    "a sub-agent dies": scenario(KILL, host="spawn a", a=agent("spawn b; attend"), b="notify; surface"),
    "a sub-agent is cancelled or cleared": scenario(
        host="spawn a; cancel a | clear keeping", a=agent("spawn b; attend"), b="surface"
    ),
    "nested sub-agents": scenario(host="spawn a", a=agent("spawn b; deliver"), b=agent("spawn c"), c=""),
    "a clear from another thread": scenario(
        host="spawn a; join a | deliver", host2=CLEAR, a="surface; notify"
    ),
    "a clear during a claim": scenario(host=f"spawn a; {CLEAR}", a="spawn b; join b", b="surface"),
    "a loan stays open": scenario(
        host="spawn a; borrow; join a | clear keeping | spawn b | close; acknowledge | give_back",
        a="surface",
        b=role("join a", "a"),
    ),
    "one batch takes every move": scenario(
        INTERRUPT, host="spawn a; release a | skip; borrow; join a | clear keeping; give_back", a=held()
    ),
    "a close": scenario(INTERRUPT, host="spawn a; close", a="spawn b; join b", b="hang"),
    "the ceiling": scenario(
        patience=10,
        host="spawn a; join a | cancel a",
        a=role("ignore_sigterm | skip; surface; hang", limits=Limits(10)),
    ),
    "one seat": scenario(
        KILL, NO_START, max_workers=1, host="spawn a; cancel a | skip", a="spawn b; join b", b=held()
    ),
    "a close refuses a spawn that waits for a seat": scenario(
        max_workers=1, host="spawn a; spawn c; close", a="spawn b", b=held(), c=held("hang")
    ),
    "a sub-agent gives up its seat": scenario(
        INTERRUPT,
        max_workers=1,
        host="spawn a; spawn c",
        a=agent("spawn b; release b; attend"),
        b=held(),
        c=held(),
    ),
    "par": scenario(
        host="spawn a; spawn b; spawn c; join a", a=par_item("fail | skip"), b=par_item(), c=par_item()
    ),
    "a task queue": scenario(
        NO_START, host="submit a; submit b; stop_task a | stop_task b | close", a=task("surface"), b=task()
    ),
    "a handle in a result": scenario(
        host="spawn a; race a; join b | release b", a="spawn b; drop b | poll b; finish b", b=held("fail")
    ),
    "attempts are stopped": scenario(
        NO_START, host=f"spawn a; cancel a | {CLEAR} | close", a=job("surface; fail / surface", retries=1)
    ),
    "each pause is longer": scenario(
        patience=2, host="spawn a; join a", a=job("fail | skip", retries=2, backoff=1)
    ),
    "a chain of needs": scenario(
        host="spawn a; spawn b; spawn c; cancel b | skip",
        a=job("fail | skip"),
        b=job(needs="a"),
        c=job(needs="ab"),
    ),
    "a service is retired": scenario(
        max_workers=1, host="spawn a; spawn b; wait; close", a=service("get_ready; hang"), b=job(needs="a")
    ),
    "a service has a worker": scenario(host="spawn a; wait; close", a=service("spawn b; hang"), b="hang"),
    "a retry stops its attempt's service": scenario(
        host="spawn a; join a; wait", a=job("spawn b; fail / skip", retries=1), b=job("hang", service=True)
    ),
    "a job fails once it is ready": scenario(
        max_workers=1,
        host="spawn a; spawn b; wait_ready a",
        a=probed("get_ready; fail / get_ready; fail | skip", retries=1),
        b=job(needs="a"),
    ),
    "a seated worker waits for a job": scenario(
        max_workers=1, host="spawn a; join a", a="spawn b; wait_ready b", b=probed("get_ready | fail")
    ),
    "dormant jobs": scenario(
        unselected="ab",
        host="spawn a; spawn b; spawn c | join b | skip; wait; close",
        a=job(),
        b=job(needs="a"),
        c=job(needs="a"),
    ),
    "a restart": scenario(
        history=2,
        host="spawn a; restart a; wait_ready a; close",
        a=service("get_ready; hang"),
        a2=service("get_ready; hang"),
    ),
    "par tries an item again": scenario(
        host="par a b", a=par_job("fail / fail | skip", retries=1), b=par_job()
    ),
    "a seated worker's par": scenario(
        max_workers=1, host="spawn a; join a", a="par b", b=par_job("fail | skip")
    ),
    "a par's spawner dies": scenario(KILL, host="spawn a; join a", a="par b", b=par_job()),
}

LONG = {
    "three claims on one batch": scenario(
        KILL,
        host="spawn a; spawn b; join a; join b",
        a="",
        b=role("spawn c; join a; join c", "a"),
        c=role("join a", "a"),
    ),
    "a worker's par, with two seats": scenario(
        max_workers=2,
        host="spawn a; close | join a",
        a="spawn b; spawn c; join b; join c",
        b=par_item("fail | skip"),
        c=par_item(),
    ),
    "an await at the ceiling": scenario(
        patience=10,
        host="spawn a; join a",
        a=role("ignore_sigterm | skip; spawn b; join b", limits=Limits(10)),
        b="surface",
    ),
    "a sub-agent awaits during a clear or a close": scenario(
        KILL,
        INTERRUPT,
        host=f"spawn a; {CLEAR} | close",
        a=agent("spawn b; join b | skip; attend"),
        b="surface; notify",
    ),
    "a loan, a claim and a clear": scenario(
        KILL,
        INTERRUPT,
        host="spawn a; borrow; spawn b; acknowledge | give_back; join b",
        host2=CLEAR,
        a="surface",
        b=role("join a", "a"),
    ),
    "nested sub-agents die": scenario(
        KILL,
        INTERRUPT,
        faults=2,
        host="spawn a",
        a=agent("spawn b; attend"),
        b=agent("spawn c; attend"),
        c="notify; surface",
    ),
    "a service dies with a dependent in line": scenario(
        KILL,
        max_workers=1,
        host="spawn a; spawn b; spawn c; cancel a | wait; close",
        a=service("get_ready; hang", retries=1),
        b=job(),
        c=job(needs="a"),
    ),
    "a ready job dies in a par": scenario(
        KILL,
        max_workers=1,
        host="spawn a; spawn b; join b",
        a=probed("get_ready; spawn c"),
        b=job(needs="a"),
        c=par_job(),
    ),
    "a service is never ready, and then times out": scenario(
        patience=3,
        host="spawn a; spawn b; join a",
        a=service("hang / get_ready; hang", retries=1, ready_timeout=2, limits=Limits(3)),
        b=job(needs="a"),
    ),
    "an attempt dies as it awaits": scenario(
        KILL,
        host="spawn b; spawn a; cancel a | join a",
        a=job("surface; join b; fail / join b", "b", retries=1),
        b=job("surface"),
    ),
    "a spawner is tried again": scenario(
        KILL,
        max_workers=1,
        host="spawn a; join a",
        a=job("spawn b; fail / par c", retries=1),
        b=job("surface"),
        c=par_job(),
    ),
    "jobs below a sub-agent": scenario(
        KILL,
        host="spawn a; wait; close",
        a=agent("spawn b; spawn c; attend"),
        b=service("get_ready; hang"),
        c=job(needs="b"),
    ),
    "two restarts, with a dependent": scenario(
        history=3,
        host="spawn a; spawn b; restart a; restart a2; close",
        a=service("get_ready; hang"),
        a2=service("get_ready; hang"),
        a22=service("get_ready | fail"),
        b=job(needs="a"),
    ),
    "par-settled, with one seat": scenario(
        INTERRUPT,
        max_workers=1,
        host="par a b c",
        a=settled_job("fail", retries=1),
        b=settled_job(),
        c=settled_job(),
    ),
    "a worker's par fails": scenario(
        KILL,
        host="spawn a; join a",
        a="par b c",
        b=par_job("fail", retries=1),
        c=par_job("fail / skip", retries=1),
    ),
    "a task is tried again": scenario(
        KILL,
        host="submit a; submit b; stop_task a | close",
        a=task("surface; fail / skip", retries=1, backoff=0),
        b=task(),
    ),
}
