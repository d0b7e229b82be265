"""What is kept of a script's or a worker's output and cards: masked first, then bounded, visibly."""

from collections.abc import Callable

from ralx.ci.masking import Mask, MaskedStream
from ralx.ci.results import Case
from ralx.host.cards import Card, text_card
from ralx_workers import HeadTail, Stream

HEAD = 2**20
TAIL = 2**16
"""How much is kept of the start and of the end of one stream."""
BUDGET = 2**25
"""For all the workers of a script. Once it is spent, a stream keeps only its last `SHORT_TAIL`."""
SHORT_TAIL = 2**11
CARDS = 10_000
"""For one script with its workers, in at most `BUDGET` bytes."""
_LONGEST_LINE = 2**16


class Budget:
    def __init__(self) -> None:
        self.output = self.card_bytes = BUDGET
        self.cards = CARDS


class _BudgetedStream(HeadTail):
    def __init__(self, budget: Budget) -> None:
        super().__init__(HEAD, TAIL)
        self._budget = budget

    def add(self, data: bytes) -> None:
        before = len(self.head)
        self.head_size = min(self.head_size, before + self._budget.output)
        super().add(data)
        self._budget.output -= len(self.head) - before

    def seal(self) -> bytes:
        if self._budget.output <= 0:
            del self.tail[:-SHORT_TAIL]
        self._budget.output -= len(self.tail)
        return self.marked()


class CapturedOutput:
    def __init__(self, mask: Mask, budget: Budget, on_lines: Callable[[bytes], None] | None = None) -> None:
        """`on_lines` is given all the output, masked, in whole lines as far as their length allows."""
        self._on_lines = on_lines
        self._unfinished: dict[str, bytes] = {}
        self._masks = {stream: MaskedStream(mask) for stream in ("stdout", "stderr")}
        self._ends = {name: _BudgetedStream(budget) for name in ("stdout", "stderr", "output")}
        self._open: str | None = None
        """The stream whose line is unfinished in the joint output."""

    def add(self, stream: Stream, data: bytes) -> None:
        self._keep(stream, self._masks[stream].feed(data))

    def sealed(self, case: Case) -> Case:
        """The case with this output, which has ended."""
        for stream, mask in self._masks.items():
            self._keep(stream, mask.flush())
            if self._on_lines and (rest := self._unfinished.pop(stream, b"")):
                self._on_lines(rest)
        stdout, stderr, output = (ends.seal() for ends in self._ends.values())
        return case._replace(stdout=stdout, stderr=stderr, output=output)

    def _keep(self, stream: str, data: bytes) -> None:
        if data:
            self._ends[stream].add(data)
            self._ends["output"].add(data if self._open in (None, stream) else b"\n" + data)
            self._open = None if data.endswith(b"\n") else stream
            if self._on_lines:
                data = self._unfinished.get(stream, b"") + data
                whole = data.rfind(b"\n") + 1 or (len(data) if len(data) > _LONGEST_LINE else 0)
                self._unfinished[stream] = data[whole:]
                if whole:
                    self._on_lines(data[:whole])


class CardBuffer:
    """One case's cards."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._cards: list[Card] = []
        self._lost = 0

    def has_room(self, size: int) -> bool:
        """If not, the card counts as lost."""
        if self._budget.cards <= 0 or size > self._budget.card_bytes:
            self._lost += 1
            return False
        self._budget.cards -= 1
        self._budget.card_bytes -= size
        return True

    def add(self, card: Card) -> None:
        self._cards.append(card)

    def cards(self) -> tuple[Card, ...]:
        marker = f"[{self._lost} more cards are not shown: the script's buffer was full]"
        return (*self._cards, *([text_card([("warn", marker)])] if self._lost else []))
