"""Learning that a program has used a pseudo-terminal, without asking again and again. Host."""

import select


class TerminalUse:
    """`fd` becomes readable when the terminal is read, written or set to another mode, until `forget`.

    Each of these wakes those who wait to write to one of its ends, which an edge-triggered watch reports.
    """

    def __init__(self, *ends: int) -> None:
        self._watch = select.epoll()
        self.fd = self._watch.fileno()
        for end in ends:
            self._watch.register(end, select.EPOLLOUT | select.EPOLLET)

    def forget(self) -> None:
        self._watch.poll(0)

    def close(self) -> None:
        self._watch.close()
