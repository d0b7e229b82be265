"""`help` and `explain`, which read the same table as the checker does."""

from ralx.checker.signatures import Signature
from ralx.library.catalogue import TOPICS
from ralx.library.regexes import re_match
from ralx.library.registry import Topic, builtin
from ralx.runtime.bindings import Bindings
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.handlers import find_catch_all
from ralx.runtime.paths import find_program


def topics() -> dict[str, Topic]:
    """Every public name, in the order of the reference. `echo` is the runtime's, and so has no entry."""
    summary = "Write the arguments with spaces between, then LF. It has no options."
    echo = Topic("echo args…", Signature("[String] -> Command"), summary, "terminal")
    return {"echo": echo} | {name: topic for name, topic in TOPICS.items() if not name.startswith("_")}


@builtin("help", "Command", "List every builtin and prelude name, with a line on each.")
def help_(cx: Context) -> None:
    known = topics()
    core = {name: topic for name, topic in known.items() if not topic.signature.prelude}
    prelude = {name: topic for name, topic in known.items() if topic.signature.prelude}
    footer = "`explain NAME` gives a name's arguments and type, or searches for it.\n"
    cx.write_text(f"Builtins:\n{_listing(core)}\nPrelude:\n{_listing(prelude)}\n{footer}")


@builtin(
    "explain",
    "String -> Command",
    "Say what a name does, its type and where it comes from, or search the names.",
)
def explain(cx: Context, name: str, *, bindings: Bindings) -> None:
    known = topics()
    if meanings := _meanings(cx, name, bindings, known.get(name)):
        (origin, details), *hidden = meanings
        lines = [f"{name}: {origin}", *details, *(f"shadows: {origin}" for origin, _ in hidden)]
        text = "\n  ".join(lines) + "\n"
    else:
        similar = {other: topic for other, topic in known.items() if _resembles(cx, name, other)}
        text = _listing(similar) or f"explain: {name}: not found; `help` lists the names\n"
        if not similar and find_catch_all(cx.handlers):
            text = f"{name}: catch-all handler\n"
    cx.write_text(text)


def _meanings(cx: Context, name: str, bindings: Bindings, topic: Topic | None) -> list[tuple[str, list[str]]]:
    """All that a name could mean, with the lines that describe each, in the order of lookup."""
    from ralx.checker.printing import show_scheme

    meanings: list[tuple[str, list[str]]] = []
    if name in bindings.schemes:
        meanings.append(("session binding", [f"type: {show_scheme(bindings.schemes[name])}"]))
    handlers: list[tuple[str, list[str]]] = [
        ("alias" if frame.is_alias else "handler", [])
        for frame in reversed(cx.handlers)
        if name in frame.named
    ]
    if topic:
        details = [topic.summary, f"call: {topic.call}", f"type: {topic.type}"]
        origin = "prelude" if topic.signature.prelude else "builtin"
        handlers.insert(0 if name in TOPICS else len(handlers), (origin, details))
    meanings += handlers
    if name and "\0" not in name and (program := find_program(cx, name)):
        if not meanings and "/" not in name and find_catch_all(cx.handlers):
            meanings.append(("catch-all handler", []))
        meanings.append((f"external command {program}", []))
    return meanings


def _resembles(cx: Context, query: str, name: str) -> bool:
    try:
        return re_match(cx, f"(?i){query}", name)
    except Failure:
        return query.lower() in name


def _listing(listed: dict[str, Topic]) -> str:
    width = max(map(len, listed), default=0)
    return "".join(f"  {name:{width}}  {listed[name].summary}\n" for name in sorted(listed))
