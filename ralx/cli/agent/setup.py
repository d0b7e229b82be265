"""Builds the agent for a session, in the same way for both modes of `ralx agent`."""

from typing import NamedTuple

from ralx.agent.guide import IN_A_NAMED_SESSION, guide
from ralx.agent.instructions import Instructions
from ralx.agent.jobs_tool import Jobs
from ralx.agent.loop import Agent
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.ral_tool import ral_tool
from ralx.agent.subagent import tools as subagents
from ralx.agent.usage import Meter
from ralx.cli.agent.display import AgentDisplay
from ralx.cli.session_flags import SessionFlags
from ralx.host.session import HostSession

_INTERACTIVE = "A person reads your replies in a terminal, as plain text, and sees the cards."
_HEADLESS = (
    "Nobody can answer a question. Your last reply is the whole result, so make it complete. Your work "
    "ends once you have ended your turn and none of your workers runs, so cancel any that would never end."
)


class AgentSetup(NamedTuple):
    flags: SessionFlags
    endpoint: Endpoint
    max_steps: int
    window: int
    meter: Meter
    """It must be among the session's observers."""

    def agent(
        self, session: HostSession, display: AgentDisplay, instructions: Instructions, *, is_headless: bool
    ) -> Agent:
        from ralx.agent.providers.retrying import RemoteModel

        confinement = self.flags.confinement() if session.shell.grant else "none"
        system = (
            f"{guide()}\n## This session\n\n"
            f"It starts in {session.shell.cwd!r}. Capability profiles in force: {confinement}. "
            f"{_HEADLESS if is_headless else _INTERACTIVE}\n"
        )
        if session.named is not None:
            system += f"{IN_A_NAMED_SESSION}\n"
        system += instructions.text
        delegating = subagents.tools(
            session,
            self.endpoint,
            display.show_notice,
            max_steps=self.max_steps,
            window=self.window,
            instructions=instructions.text,
        )
        jobs = Jobs(session)
        display.notices.way_to_log = jobs.way_to_log
        tools = [ral_tool(session), jobs.tool(), *delegating]
        model = RemoteModel(self.endpoint)
        return Agent(
            session,
            model,
            system,
            tools,
            display,
            display.notices,
            max_steps=self.max_steps,
            window=self.window,
            count=self.meter.add,
        )
