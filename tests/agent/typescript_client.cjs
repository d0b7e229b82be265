// Drives the server that its arguments name through MCP's TypeScript SDK, and prints what it saw as JSON.
const { writeFile } = require("node:fs/promises");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { DEFAULT_REQUEST_TIMEOUT_MSEC } = require("@modelcontextprotocol/sdk/shared/protocol.js");

async function main() {
  const [command, ...args] = process.argv.slice(2);
  const transport = new StdioClientTransport({ command, args, env: process.env });
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  const seen = { patience: DEFAULT_REQUEST_TIMEOUT_MSEC / 1000, messages: [] };
  const receive = transport.onmessage;
  transport.onmessage = (message) => {
    seen.messages.push(message);
    receive(message);
  };
  const call = async (name, given, options) =>
    (await client.callTool({ name, arguments: given }, undefined, options)).content[0].text;
  // The call cannot end until the third progress notification has opened its gate.
  const openingGate = () => {
    let heard = 0;
    return { onprogress: () => ++heard === 3 && writeFile("gate", "through\n") };
  };

  seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
  seen.ral = await call("ral", { cmd: "cat gate", timeout: 30 }, openingGate());
  await call("ral", { cmd: "let job = spawn { cat gate }", timeout: 30 });
  seen.timedOut = await call("ral", { cmd: "echo so far; sleep 100" });
  seen.waited = await call("wait", {});
  seen.givenUp = await call("wait", { timeout: 100 }, { timeout: 50 }).catch((error) => error.message);
  seen.notice = await call("wait", { timeout: 30 }, openingGate());
  await call("ral", { cmd: "sleep 0.1", timeout: 30 });
  await client.close();
  console.log(JSON.stringify(seen));
}

main();
