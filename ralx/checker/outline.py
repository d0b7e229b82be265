"""Finding one's way around a typed tree: what encloses a term, and where a binding is made and read."""

from collections import defaultdict
from collections.abc import Iterator

from ralx.checker import core


def parts(term: core.Term) -> Iterator[core.Term]:
    """The terms directly inside this one, from left to right."""
    pending: list[object] = [] if isinstance(term, core.Builtin) else [list(vars(term).values())]
    while pending:
        item = pending.pop()
        if isinstance(item, core.Term):
            yield item
        elif isinstance(item, (list, tuple)):
            pending += reversed(item)


class Outline:
    def __init__(self, root: core.Term) -> None:
        self.terms: list[core.Term] = []
        """Every term, outermost first and then from left to right."""
        self.parents: dict[core.Term, core.Term] = {}
        self.reads: dict[core.Binder, list[core.Var]] = defaultdict(list)
        self.values: dict[core.Binder, core.Term] = {}
        """What each plain `let` binds."""
        pending = [root]
        while pending:
            self.terms.append(term := pending.pop())
            inside = list(parts(term))
            self.parents.update(dict.fromkeys(inside, term))
            pending += reversed(inside)
            match term:
                case core.Var(binder=binder):
                    self.reads[binder].append(term)
                case core.Let(pattern=core.Binder() as binder):
                    self.values[binder] = term.value
                case core.LetRec():
                    self.values.update(term.bindings)

    def definition(self, term: core.Term) -> core.Term:
        """The term that a variable was bound to, where a `let` says. Any other term is its own."""
        while isinstance(term, core.Var) and term.binder in self.values:
            term = self.values[term.binder]
        return term

    def around(self, term: core.Term) -> Iterator[tuple[core.Term, core.Term]]:
        """Each term that encloses this one, innermost first, with its part that does so."""
        while parent := self.parents.get(term):
            yield parent, term
            term = parent
