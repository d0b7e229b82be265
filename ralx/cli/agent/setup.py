"""Builds the agent for a session, in the same way for both modes of `ralx agent`."""

from ralx.agent.config import AgentConfig
from ralx.agent.guide import IN_A_NAMED_SESSION, guide
from ralx.agent.instructions import read_instructions
from ralx.agent.jobs_tool import Jobs
from ralx.agent.loop import Agent
from ralx.agent.usage import Meter
from ralx.cli.agent.display import AgentDisplay
from ralx.cli.session_flags import SessionFlags
from ralx.host.session import HostSession

_INTERACTIVE = "A person reads your replies in a terminal, as plain text, and sees the cards."
_HEADLESS = (
    "Nobody can answer a question. Your last reply is the whole result, so make it complete. Your work "
    "ends once you have ended your turn and none of your workers runs, so cancel any that would never end."
)


def host_agent(
    flags: SessionFlags, config: AgentConfig, session: HostSession, display: AgentDisplay, meter: Meter
) -> tuple[Agent, list[str]]:
    """The agent, and the files whose instructions it follows. `meter` must observe the session."""
    paths, instructions = read_instructions(session, display.warn)
    confinement = flags.confinement() if session.shell.grant else "none"
    system = (
        f"{guide()}\n## This session\n\n"
        f"It starts in {session.shell.cwd!r}. Capability profiles in force: {confinement}. "
        f"{_HEADLESS if display.is_headless else _INTERACTIVE}\n"
    )
    if session.named is not None:
        system += f"{IN_A_NAMED_SESSION}\n"
    jobs = Jobs(session)
    display.notices.way_to_log = jobs.way_to_log
    config = config._replace(instructions=instructions)
    return config.agent(session, display, system + instructions, meter.add, jobs.tool()), paths
