"""The small worlds with a cluster. Scripts are as in scenarios.py, and a worker is remote by default."""

from functools import partial

from model.scenarios import CUT, KILL, NO_SCHEDULER, RERUN, job, par_job, role, scenario


def cluster(*kinds_of_fault, machines=1, **rest):
    return scenario(
        *kinds_of_fault, patience=10, **rest, **{f"machine{n}": "" for n in range(1, machines + 1)}
    )


local = partial(role, is_local=True)

QUICK = {
    "Dask runs a task twice": cluster(RERUN, machines=2, host="spawn a", a="surface"),
    "a cancel meets a claim": cluster(RERUN, host="spawn a; cancel a | close", a="hang"),
    "a link is cut": cluster(CUT, host="spawn a", a="surface; surface"),
    "a lost job is tried again": cluster(CUT, NO_SCHEDULER, host="spawn a", a=job("surface", retries=1)),
    "a remote waiter is lost": cluster(
        CUT, host="spawn a", a="spawn b; join b", b=local("surface", held=True)
    ),
}

LONG = {
    "a retry, with two machines": cluster(
        CUT, RERUN, machines=2, host="spawn a", a=job("surface", retries=1)
    ),
    "two cuts": cluster(CUT, faults=2, host="spawn a", a=job(retries=1)),
    "a cut, and a task that runs twice": cluster(CUT, RERUN, faults=2, host="spawn a", a="surface"),
    "a lost job is stopped": cluster(
        CUT, NO_SCHEDULER, host="spawn a; cancel a | clear cancelling", a=job("surface; hang", retries=1)
    ),
    "the host and a remote worker claim one batch": cluster(
        CUT, KILL, host="spawn a; spawn b; join a", a=local("surface"), b=role("join a", "a")
    ),
    "a remote worker awaits its own": cluster(CUT, host="spawn a", a="spawn b; join b", b="surface"),
    "a need is lost": cluster(CUT, NO_SCHEDULER, host="spawn a; spawn b", a=job(), b=job(needs="a")),
    "a par's item is lost": cluster(CUT, host="par a", a=par_job(retries=1)),
}
