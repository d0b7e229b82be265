"""The settings of an agent, and how one is made from them: in the host, or in a sub-agent's worker."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ralx.agent.compaction import WINDOW
from ralx.agent.conversation import Tool
from ralx.agent.loop import Agent, View
from ralx.agent.ral_tool import ral_tool
from ralx.agent.subagent.tools import SubagentTools
from ralx.agent.usage import Usage
from ralx.host.session import HostSession

if TYPE_CHECKING:
    from ralx.agent.providers.endpoint import Endpoint


class AgentConfig(NamedTuple):
    """An agent passes this on to those that it starts."""

    endpoint: "Endpoint"
    max_steps: int
    window: int = WINDOW
    instructions: str = ""
    """The project's, as the host read them."""
    depth: int = 0

    def agent(
        self, session: HostSession, view: View, system: str, count: Callable[[Usage, bool], None], *more: Tool
    ) -> Agent:
        from ralx.agent.providers.retrying import RemoteModel

        tools = [ral_tool(session), *more, *SubagentTools(self, session, view.show_notice).tools()]
        model = RemoteModel(self.endpoint)
        return Agent(
            session, model, system, tools, view, max_steps=self.max_steps, window=self.window, count=count
        )
