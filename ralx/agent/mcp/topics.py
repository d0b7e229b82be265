"""The guide in pieces, since a client may keep only the start of the instructions and of a description."""

import json
import re
from difflib import get_close_matches

from ralx.agent.conversation import ToolError
from ralx.agent.guide import guide, sections
from ralx.library.discovery import topics as builtins
from ralx_workers import one_line

AFTER_SPAWN = "call `wait`"

_CONFINEMENT_SHOWN = 60
_IN_A_NAMED_SESSION = (
    "This is a named session: its workers go on after you have gone, so cancel those that are no longer "
    "wanted. `jobs` also lists those from before."
)


class Topics:
    def __init__(self) -> None:
        self._opening, self.sections = sections(re.sub(r"end\s+your\s+turn", AFTER_SPAWN, guide()))

    def instructions(self, confinement: str, *, is_named: bool) -> str:
        """`confinement` is empty if there is no sandbox."""
        here = f"Profiles in force: {one_line(confinement, _CONFINEMENT_SHOWN) or 'none'}."
        more = f"The `guide` tool has the rest, by topic: {', '.join(self.sections)}."
        return "\n\n".join([f"{self._opening} {here}", *[_IN_A_NAMED_SESSION] * is_named, more])

    def listing(self) -> str:
        headings = {topic: text.partition("\n")[0] for topic, text in self.sections.items()}
        return "\n".join(f"  {topic}: {heading.removeprefix('## ')}" for topic, heading in headings.items())

    def read(self, topic: object) -> str:
        if topic is None or topic == "":
            return f"The topics, besides the name of any builtin:\n{self.listing()}"
        if not isinstance(topic, str):
            raise ToolError('`topic` must be one word, as a string: {"topic": "files"}')
        name, known = topic[:80].strip().lower(), builtins()
        if name in self.sections:
            return self.sections[name]
        if builtin := known.get(name):
            text = f"{builtin.call}\n  {builtin.summary}\n  type: {builtin.type}"
            return text + (f"\nSee also: {', '.join(users)}." if (users := self._mentioning(name)) else "")
        near = dict.fromkeys([*get_close_matches(name, [*self.sections, *known]), *self._mentioning(name)])
        advice = f"Try {' or '.join([*near][:4])}. " if near else ""
        raise ToolError(f"there is no topic {json.dumps(topic[:80])}. {advice}The topics:\n{self.listing()}")

    def _mentioning(self, name: str) -> list[str]:
        """The three topics that use this word most."""
        word = re.compile(rf"(?<![\w-]){re.escape(name)}s?(?![\w-])", re.IGNORECASE)
        counts = {topic: len(word.findall(text)) for topic, text in self.sections.items()}
        return sorted(filter(counts.get, counts), key=lambda topic: -counts[topic])[:3]
