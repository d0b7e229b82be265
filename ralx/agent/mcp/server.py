"""Declares the tools, and serves them through the `mcp` SDK."""

import asyncio
import signal
import socket
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any, cast

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

import ralx
from ralx.agent import jobs_tool
from ralx.agent.conversation import ToolError, refuse_unknown
from ralx.agent.mcp.tools import McpTools, OpenSession, Pace
from ralx.agent.mcp.topics import AFTER_SPAWN, Topics
from ralx.agent.mcp.transport import Transport
from ralx.agent.ral_tool import DESCRIPTION, schema
from ralx_workers import ExecutorFault, Refused


def _tool(name: str, description: str, properties: dict[str, Any], *, is_read_only: bool) -> types.Tool:
    required = {} if is_read_only else {"required": list(properties)}
    return types.Tool(
        name=name,
        description=description,
        input_schema={"type": "object", "properties": properties, **required, "additionalProperties": False},
        annotations=types.ToolAnnotations(read_only_hint=is_read_only, open_world_hint=False),
    )


def listed_tools(topics: Topics, pace: Pace, *, is_named: bool) -> list[types.Tool]:
    ral = f"{DESCRIPTION.format(after_spawn=AFTER_SPAWN)}\n\n{topics.sections['bash']}"
    wait = (
        "Block until a spawned worker ends, notifies or becomes ready, and give its notice, its cards and "
        "the end of its output. Call it when you have nothing else to do. It returns at once if nothing but "
        "ready services is running, or when you make another call."
    )
    jobs = jobs_tool.DESCRIPTION
    if is_named:
        wait += (
            " Jobs from before count too, but not those of another client or shell that is still attached."
        )
        jobs += " Jobs from before are listed too."
    seconds = f"The most seconds to wait. Default {pace.timeout:g}: many clients give up at 60."
    timeout, job = {"timeout": {"type": "number", "description": seconds}}, {"job": jobs_tool.JOB}
    guide = f"Read one topic of the guide to ral, or what a builtin does. The topics:\n{topics.listing()}"
    topic = {"topic": {"type": "string", "description": "A topic, or a builtin's name."}}
    return [
        types.Tool(name="ral", description=ral, input_schema=schema(pace.timeout)),
        _tool("wait", wait, timeout, is_read_only=True),
        _tool("jobs", jobs, job, is_read_only=True),
        _tool("cancel", "Stop a worker, and every command that it started.", job, is_read_only=False),
        _tool("guide", guide, topic, is_read_only=True),
    ]


async def serve(
    connection: socket.socket, open_session: OpenSession, confinement: str, signals: Iterable[int], pace: Pace
) -> None:
    """Serve until the client disconnects or a signal comes. `confinement` names the profiles."""
    tools = McpTools(open_session, pace)
    transport = Transport(connection, tools.replies)
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, transport.end)
    server = _server(tools, pace, confinement if tools.is_confined else "")
    serving = asyncio.create_task(_run_server(server, transport))
    serving.add_done_callback(lambda _: transport.end())
    try:
        await transport.ended.wait()
        # The last replies may go out, but a client that has stopped reading delays nothing for long.
        await asyncio.wait([serving], timeout=0.5)
    finally:
        # asyncio closes this descriptor while it is still set, and orphans may yet send SIGCHLD.
        signal.set_wakeup_fd(-1)
        await tools.close()
    if serving.done():
        serving.result()


async def _run_server(server: Server[Any], transport: Transport) -> None:
    async with stdio_server(cast(Any, transport), cast(Any, transport)) as (requests, replies):
        await server.run(requests, replies, server.create_initialization_options())


async def _report_progress(context: ServerRequestContext[Any], interval: float) -> None:
    """The SDK sends nothing unless the call has a progress token, and keeps its messages in order."""
    for step in count(1):
        await asyncio.sleep(interval)
        await context.session.report_progress(step, message=f"running for {step * interval:g} s")


def _server(tools: McpTools, pace: Pace, confinement: str) -> Server[Any]:
    listed = listed_tools(tools.topics, pace, is_named=tools.is_named)
    schemas = {tool.name: tool.input_schema for tool in listed}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if call.name not in schemas:
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool: call one of {', '.join(schemas)}")
        request, arguments, is_error = str(context.request_id), call.arguments or {}, False
        reporting = asyncio.create_task(_report_progress(context, pace.progress))
        try:
            try:
                refuse_unknown(arguments, schemas[call.name])
                text = await getattr(tools, call.name)(request, arguments)
            except (ToolError, Refused) as mistake:
                text, is_error = str(mistake), True
                with suppress(Refused):
                    tools.replies.fill(request)
        except ExecutorFault as fault:
            text, is_error, tools.fault = f"{fault}. Restart this server.", True, fault
        finally:
            reporting.cancel()
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)

    return Server(
        "ralx",
        version=ralx.__version__,
        instructions=tools.topics.instructions(confinement, is_named=tools.is_named),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
