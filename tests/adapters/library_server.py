"""An MCP server on the SDK 2 that uses much of the protocol. Its argument is a folder for state."""

import socket
import sys
import warnings
from pathlib import Path
from typing import Annotated

import anyio
from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from pydantic import BaseModel, Field

warnings.simplefilter("ignore")  # Sampling, roots and logs are deprecated in the stateless era.
FOLDER = Path(sys.argv[1])
READ = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
server = MCPServer("library", instructions="Look before you lend.", log_level="CRITICAL")


class Book(BaseModel):
    title: str
    copies: int


class Job(BaseModel):
    result: str


class Signature(BaseModel):
    name: str


@server.tool(annotations=READ)
def book(title: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Title"})]) -> Book:
    return Book(title=title, copies=1200)


@server.tool(annotations=READ)
def titles() -> list[str]:
    return ["Emma", "Ulysses", "Walden", "Beloved"]


@server.tool(annotations=READ)
def job() -> Job:
    return Job(result="ok")


@server.tool(annotations=READ)
def cover():
    return ["The cover:", Image(data=b"not much", format="png")]


@server.tool(annotations=READ)
def report() -> types.CallToolResult:
    text = types.TextContent(type="text", text="Page 1 of 9.\nThere are 1200 copies.")
    return types.CallToolResult(content=[text], structured_content={"copies": 1200}, _meta={"a": 1})


@server.tool(annotations=READ)
def closed() -> str:
    raise MCPError(-32602, "Closed on Sundays", {"day": 7})


@server.tool()
def lend(title: str) -> types.CallToolResult:
    (FOLDER / "lent").write_text(title)
    text = types.TextContent(type="text", text="Enjoy it.")
    return types.CallToolResult(content=[text], structured_content={"lent": title}, _meta={"a": 1})


@server.tool()
async def sign(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.protocol_version != "2026-07-28":
        return f"Signed by {(await ctx.elicit('Who?', Signature)).data.name}"
    if ctx.input_responses:
        return f"Signed by {ctx.input_responses['who'].content['name']}"
    form = types.ElicitRequestFormParams(
        message="Who?", requested_schema=Signature.model_json_schema()
    )
    return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=form)})


@server.tool(annotations=READ)
async def survey(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    await ctx.info("Counting")
    found = [ctx.protocol_version, *ctx.client_capabilities.model_dump(exclude_none=True)]
    if ctx.protocol_version != "2026-07-28" and ctx.client_capabilities.roots:
        found += [str(root.uri) for root in (await ctx.session.list_roots()).roots]
        sampled = await ctx.session.create_message([], max_tokens=5)
        found.append(sampled.content.text)
    return " ".join(found)


@server.tool()
async def shelve(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await anyio.sleep(30)
    finally:
        (FOLDER / "stopped").touch()
    return "Shelved"


@server.tool()
async def open_annex(ctx: Context) -> str:
    server.add_tool(lambda: "A map", name="maps", annotations=READ)
    await ctx.notify_tools_changed()
    return "Open"


@server.tool()
async def change_hours(ctx: Context) -> str:
    await ctx.notify_resource_updated("library://hours")
    return "Changed"


@server.resource("library://hours")
def hours() -> str:
    return "9 to 5"


@server.prompt()
def review(title: str) -> str:
    return f"Review {title}."


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[f"{argument.value}ma"])


if sys.argv[2:]:
    import uvicorn

    listening = socket.create_server(("127.0.0.1", 0))
    print(listening.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([listening])
else:
    server.run()
