"""The recall tool over MCP. It keeps no session, so any replica answers any request."""

from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette import types as asgi
from starlette.requests import Request

from eviction_planner.core.planner import Planner
from eviction_planner.core.recall import tool
from eviction_planner.schemas.errors import InvalidSettings, NotFound, PlannerError
from eviction_planner.service.access import access_of
from eviction_planner.service.metrics import Metrics
from eviction_planner.service.scope import Scope

PATH = "/mcp"
SERVER_NAME = "evict"

_TOOL = types.Tool(
    name=tool.RECALL_TOOL,
    description=tool.RECALL_DESCRIPTION,
    input_schema=tool.RECALL_PARAMETERS_WITH_HANDLE,
    annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    _meta={"anthropic/alwaysLoad": True},  # or Claude Code leaves it out of the request until it is searched for
)
_NO_SUCH_HANDLE = (
    'No conversation has that handle. Copy it from the line that starts "[Record of earlier steps". '
    "If there is no such line, nothing has been evicted."
)


class RecallServer:
    """An ASGI application."""

    def __init__(self, planner: Planner, metrics: Metrics) -> None:
        self._planner, self._metrics = planner, metrics
        server = Server(
            SERVER_NAME,
            version=version("eviction-planner"),
            instructions=tool.RECALL_ANNOUNCEMENT,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        max_bytes = planner.settings.max_body_megabytes * 2**20
        self._transport = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=max_bytes
        )

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._transport.run()

    async def __call__(self, connection: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        request = Request(connection)
        request.state.caller = access_of(request).reader(request)
        await self._transport.handle_request(connection, receive, send)

    async def _list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_TOOL])

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """An error that the model can mend, or wait out, is a result for it to read."""
        if call.name != _TOOL.name:
            raise MCPError(types.INVALID_PARAMS, f"The only tool is {_TOOL.name}.")
        assert context.request, "it came over HTTP"
        try:
            text = await self._planner.offload(self._recall, context.request.state.caller, call.arguments or {})
            failed = False
        except PlannerError as error:
            text, failed = str(error), True
        self._metrics.recalls.labels("error" if failed else "ok").inc()
        # A lone surrogate, which JavaScript leaves wherever it clips a string, has no place in UTF-8.
        content = types.TextContent(text=text.encode(errors="replace").decode())
        return types.CallToolResult(content=[content], is_error=failed)

    def _recall(self, caller: Scope, arguments: dict[str, Any]) -> str:
        handle, query = arguments.get(tool.HANDLE), arguments.get("query")
        if not (isinstance(handle, str) and isinstance(query, str)):
            raise InvalidSettings(f"Give `{tool.HANDLE}` and `query`, both as strings.")
        task_id = self._planner.store.task_with_handle(handle.strip("\"' ").lower())
        if task_id is None or not caller.may_use_handle_of(task_id):
            raise NotFound(_NO_SUCH_HANDLE)
        return self._planner.recall(task_id, query)
