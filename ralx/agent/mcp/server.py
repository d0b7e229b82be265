"""Declares the tools, and serves them through the `mcp` SDK."""

import asyncio
import signal
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

import ralx
from ralx.agent.conversation import ToolError
from ralx.agent.guide import IN_A_NAMED_SESSION, guide
from ralx.agent.mcp.tools import WAIT, McpTools, OpenSession
from ralx.agent.mcp.transport import Transport
from ralx.agent.ral_tool import refuse_unknown
from ralx_workers import ExecutorFault, Refused

_BY_NAME = "`jobs` lists them and gives their output, `wait` gives their notices, and `cancel` stops them."


def _tool(name: str, description: str, properties: dict[str, Any], *, is_read_only: bool) -> types.Tool:
    required = {} if is_read_only else {"required": list(properties)}
    return types.Tool(
        name=name,
        description=description,
        input_schema={"type": "object", "properties": properties, **required, "additionalProperties": False},
        annotations=types.ToolAnnotations(read_only_hint=is_read_only, open_world_hint=False),
    )


def _tools(is_named: bool) -> list[types.Tool]:
    wait = (
        "Block until a spawned worker ends, notifies or becomes ready, and give its notice, its cards and "
        "the end of its output. Call it when you have nothing else to do. It returns at once if nothing but "
        "ready services is running."
    )
    jobs = (
        "List running and waiting workers, and the last to end. To learn when one ends, call `wait` instead."
    )
    if is_named:
        wait += (
            " Jobs from before count too, but not those of another client or shell that is still attached."
        )
        jobs += " Jobs from before are listed too. With `job`, give that one's output so far, and no list."
    timeout = {"timeout": {"type": "number", "description": f"The most seconds to wait. Default {WAIT}."}}
    job = {"job": {"type": "string", "description": "Its number, or its label, which means the newest."}}
    return [
        _tool("wait", wait, timeout, is_read_only=True),
        _tool("jobs", jobs, job if is_named else {}, is_read_only=True),
        _tool("cancel", "Stop a worker, and every command that it started.", job, is_read_only=False),
    ]


async def serve(connection: socket.socket, open_session: OpenSession, signals: Iterable[int]) -> None:
    """Serve until the client disconnects or a signal comes."""
    tools = McpTools(open_session)
    transport = Transport(connection, tools.replies)
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, transport.end)
    serving = asyncio.create_task(_run_server(_server(tools), transport))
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


def _server(tools: McpTools) -> Server[Any]:
    ral = tools.ral_tool
    listed = [types.Tool(name=ral.name, description=ral.description, input_schema=ral.schema)]
    listed += _tools(tools.is_named)
    schemas = {tool.name: tool.input_schema for tool in listed}
    performers = {"ral": tools.ral, "wait": tools.wait, "jobs": tools.jobs, "cancel": tools.cancel}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if call.name not in schemas:
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool: call one of {', '.join(schemas)}")
        request, arguments, is_error = str(context.request_id), call.arguments or {}, False
        try:
            try:
                refuse_unknown(arguments, schemas[call.name])
                text = await performers[call.name](request, arguments)
            except (ToolError, Refused) as mistake:
                text, is_error = str(mistake), True
                with suppress(Refused):
                    tools.replies.fill(request)
        except ExecutorFault as fault:
            text, is_error, tools.fault = f"{fault}. Restart this server.", True, fault
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)

    return Server(
        "ralx",
        version=ralx.__version__,
        instructions=f"{guide()}\n{IN_A_NAMED_SESSION} {_BY_NAME}\n" if tools.is_named else guide(),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
