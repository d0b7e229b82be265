"""A cleanup's scope, while the cancellation that started it is still being told."""

from ralx_workers import cancellation
from ralx_workers.cancellation import Cancellation, Cause


def test_a_cleanup_begun_by_the_woken_thread_hears_only_the_next_cancel(monkeypatch):
    scope, cleanups = Cancellation(), []
    scope.fileno()
    # The ring is the instant at which another thread can run.
    monkeypatch.setattr(cancellation.Wakeup, "ring", lambda _: cleanups.append(scope.child(shielded=True)))
    scope.cancel(Cause.TERMINATED)
    assert cleanups[0].cause is None
    scope.cancel(Cause.TERMINATED)
    assert cleanups[0].cause is Cause.TERMINATED
