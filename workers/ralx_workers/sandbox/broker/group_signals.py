"""`kill(0, …)` before Landlock could keep signals in. The broker runs this."""

import errno
import os

from ralx_workers.sandbox.broker.call import Answer, Call, Verdict, failure


def signal_own_group(guarded: tuple[int, ...], call: Call) -> Answer:
    """The filter lets nobody join a guarded group, so a caller that is outside them stays outside."""
    group = os.getpgid(call.thread)
    if -group in guarded or group == os.getpgrp():
        raise failure(errno.EPERM)
    return Verdict.CONTINUE
