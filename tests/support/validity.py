"""Why a provider would refuse a request, written from the providers' published rules and not from the planner's code.

Where the sources disagree, the stricter one holds. Length in tokens is left to the caller.
"""

import re
from collections import Counter
from itertools import groupby, pairwise

from support import native, wire

BINDS_THINKING = re.compile(r"claude-((fable|mythos)-5-[1-9]|(opus|sonnet|haiku)-5-5)")
SIGNS_CALLS = re.compile(r"gemini-[34]")
MAX_MARKERS = 4
MAX_CLAUDE_IMAGES = 100
_SYSTEM_ROLES = ("system", "developer")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_HARNESS_CALLS = ("function_call", "custom_tool_call", "computer_call", "shell_call", "apply_patch_call")


def problems(format, request, model):
    """Empty if the provider would accept the request."""
    if format in native.FORMATS:
        return _native_problems(format, request, model)
    messages = wire.messages_of(request)
    if not messages:
        return ["at least one message is required"]
    rules = {
        "chat": [_chat_shapes, _chat_pairs, _chat_dialects],
        "anthropic": [
            _anthropic_order,
            _anthropic_blocks,
            _anthropic_pairs,
            _server_pairs,
            _signatures,
            _manual_mode,
            _programs,
        ],
        "responses": [_responses_pairs, _responses_reasoning, _configuration_updates],
    }[format]
    return [problem for rule in (*rules, _markers, _images) for problem in rule(messages, request, model)]


def _native_problems(format, request, model):
    """For the request as JSON, with base64 where an SDK has bytes."""
    try:
        read = native.Translator(format).read_request(request)
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        return [f"the request is malformed: {error!r}"]
    if format == "gemini":
        return [*_gemini_contents(request["contents"], model)]
    return [*problems("anthropic", read, model), *_bedrock(read["messages"], read, model)]


def _bedrock(messages, request, model):
    if any(one["role"] == other["role"] != "system" for one, other in pairwise(messages)):
        yield "a conversation must alternate between user and assistant roles"
    if _of_type(wire.nodes(messages), "tool_use") and not request.get("tools"):
        yield "toolConfig must be defined when using toolUse and toolResult content blocks"
    if "claude" not in model and any("cache_control" in node for node in wire.nodes(request)):
        yield "your request did not allow prompt caching"


def _gemini_contents(contents, model):
    def named(content, kind):
        return [part[kind]["name"] for part in content["parts"] if kind in part]

    nothing = {"role": None, "parts": []}
    if not contents or not all(content["parts"] for content in contents):
        yield "contents and their parts must not be empty"
    for before, content in pairwise([nothing, *contents, nothing]):
        if named(before, "functionCall") != named(content, "functionResponse"):
            yield "the function responses of a turn must match the function calls of the turn before it"
        if named(content, "functionCall") and before["role"] != "user":
            yield "a function call turn must come immediately after a user turn or a function response turn"
    said = [n for n, each in enumerate(contents) if each["role"] == "user" and not named(each, "functionResponse")]
    for content in contents[max(said, default=0) :] if SIGNS_CALLS.search(model) else ():
        if not all(part.get("thoughtSignature") for part in [p for p in content["parts"] if "functionCall" in p][:1]):
            yield "a function call in the current turn is missing its thought_signature"


def _chat_shapes(messages, request, model):
    for index, message in enumerate(messages):
        role, calls = message.get("role"), message.get("tool_calls")
        if role not in (*_SYSTEM_ROLES, "user", "assistant", "tool"):
            yield f"messages.{index}: {role!r} is not a role"
        if calls == []:
            yield f"messages.{index}: tool_calls may not be empty"
        if message.get("content") in (None, []) and not calls:
            yield f"messages.{index}: content is required"
        if role == "tool" and "claude" not in model and any(b["type"] != "text" for b in wire.blocks_of(message)):
            yield f"messages.{index}: a tool message holds only text"
        if model.startswith("gpt") and any(len(call["id"]) > 40 for call in calls or ()):
            yield f"messages.{index}: a call id is longer than 40 characters"


def _chat_pairs(messages, request, model):
    waiting = []
    for index, message in enumerate([*messages, {}]):
        if message.get("role") != "tool":
            if waiting:
                yield f"messages.{index}: the calls {waiting} have no tool message"
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
        elif message.get("tool_call_id") not in waiting:
            yield f"messages.{index}: a tool message answers no open call"
        else:
            if "gemini" in model and message["tool_call_id"] != waiting[0]:
                yield f"messages.{index}: responses must come in the order of their calls"
            waiting.remove(message["tool_call_id"])


def _chat_dialects(messages, request, model):
    turns = [message for message in messages if message.get("role") not in _SYSTEM_ROLES]
    if re.search("claude|bedrock", model) and turns and turns[0]["role"] != "user":
        yield "the conversation must start with a user message"
    if "gemini" in model:
        yield from _gemini(turns, model)
    if "mistral" in model:
        yield from _mistral(messages, turns)


def _gemini(turns, model):
    for before, message in pairwise([{"role": None}, *turns]):
        if message.get("tool_calls") and before["role"] not in ("user", "tool"):
            yield "a function call must follow a user turn or a function response"
    start = max((index for index, message in enumerate(turns) if message["role"] == "user"), default=0)
    for message in turns[start:] if SIGNS_CALLS.search(model) else ():
        for call in (message.get("tool_calls") or ())[:1]:
            if "__thought__" not in call["id"] and not any("thought_signature" in node for node in wire.nodes(call)):
                yield f"the call {call['id']} in the current turn lacks its thought_signature"


def _mistral(messages, turns):
    roles = [message["role"] for message in messages]
    if roles[-1] not in ("user", "tool"):
        yield "the last message must be a user or tool message"
    for before, role in pairwise(roles):
        if (before, role) in (("assistant", "system"), ("tool", "system"), ("tool", "user")):
            yield f"a {role} message may not follow a {before} message"
    spoken = [message["role"] for message in turns if message["role"] != "tool" and not message.get("tool_calls")]
    if any(role != ("user", "assistant")[index % 2] for index, role in enumerate(spoken)):
        yield "roles must alternate between user and assistant, tool rounds aside"


def _merged(messages):
    """Anthropic reads neighbours of one role as one message."""
    by_role = groupby(messages, key=lambda message: message.get("role"))
    return [(role, [block for message in run for block in wire.blocks_of(message)]) for role, run in by_role]


def _of_type(blocks, *kinds):
    return [block for block in blocks if block.get("type") in kinds]


def _is_server_result(block):
    return block.get("type", "").endswith("_tool_result")


def _anthropic_order(messages, request, model):
    turns = _merged(messages)
    if turns[0][0] != "user":
        yield "the first message must have the user role"
    if turns[-1][0] == "assistant" and not _of_type(turns[-1][1][-1:], *_SERVER_CALLS):
        yield "the conversation may not end on an assistant prefill"
    for (before, blocks), (role, _) in pairwise(turns):
        if role == "system" and before != "user" and not any(map(_is_server_result, blocks[-1:])):
            yield "a system message must follow a user turn"
        if before == "system" and role != "assistant":
            yield "a system message must precede an assistant turn or end the list"


def _anthropic_blocks(messages, request, model):
    for index, message in enumerate(messages):
        blocks = wire.blocks_of(message)
        if message.get("role") not in ("user", "assistant", "system"):
            yield f"messages.{index}: {message.get('role')!r} is not a role"
        if not blocks and not message.get("output_config"):
            yield f"messages.{index}: content may not be empty"
        if message.get("clear_at") and any("cache_control" in block for block in blocks):
            yield f"messages.{index}: a turn-scoped system message takes no cache_control"
        if _of_type(blocks[-1:], *wire.THINKING):
            yield f"messages.{index}: the final block may not be thinking"
        results = _of_type(blocks, "tool_result")
        nested = [block for result in results if result.get("content") for block in wire.blocks_of(result)]
        if any(not block["text"].strip() for block in _of_type([*blocks, *nested], "text")):
            yield f"messages.{index}: text blocks may not be blank"
        for result in results:
            if result.get("is_error") and (not result.get("content") or _of_type(wire.blocks_of(result), "image")):
                yield f"messages.{index}: an error result must hold text, and only text"


def _anthropic_pairs(messages, request, model):
    turns = _merged(messages)
    ids = Counter(block["id"] for _, blocks in turns for block in _of_type(blocks, "tool_use"))
    yield from (f"the tool_use id {call_id} is not unique" for call_id, count in ids.items() if count > 1)
    running = set()
    for (_, before), (_, blocks) in pairwise([(None, []), *turns, (None, [])]):
        calls = sorted(block["id"] for block in _of_type(before, "tool_use"))
        results = _of_type(blocks, "tool_result")
        answered = sorted(block["tool_use_id"] for block in results if block["tool_use_id"] not in running)
        running -= {block["tool_use_id"] for block in results}
        running |= {block["tool_use_id"] for block in results if block.get("status") == "running"}
        if calls != answered:
            yield f"the tool_use ids {calls} are followed by results for {answered}"
        if blocks[: len(results)] != results:
            yield "tool_result blocks must come first in their message"


def _server_pairs(messages, request, model):
    waiting = set()
    for role, blocks in _merged(messages):
        if waiting and role != "assistant" and blocks != _of_type(blocks, "tool_result"):
            yield "only tool_result blocks may follow while a server tool is pending"
        programs = {block["caller"].get("tool_id") for block in blocks if "caller" in block}
        overdue = waiting - programs if role == "assistant" else set()
        for block in blocks:
            if block.get("type") in _SERVER_CALLS:
                waiting.add(block["id"])
            elif _is_server_result(block):
                if block["tool_use_id"] not in waiting:
                    yield f"the server result for {block['tool_use_id']} has no call"
                waiting.discard(block["tool_use_id"])
        yield from (f"the server call {call_id} has no result" for call_id in sorted(overdue & waiting))


def _programs(messages, request, model):
    blocks = [block for message in messages for block in wire.blocks_of(message)]
    made = {block["id"]: block["caller"]["tool_id"] for block in blocks if "tool_id" in block.get("caller", {})}
    if not {*made.values()} <= {block["id"] for block in _of_type(blocks, *_SERVER_CALLS)}:
        yield "a call's caller is not in the conversation"
    if any(block.get("tool_use_id", block.get("id")) in made and "cache_control" in block for block in blocks):
        yield "a program's calls and their results take no cache_control"


def _signatures(messages, request, model):
    latest = next((message for message in reversed(messages) if message.get("role") == "assistant"), None)
    for message, block, (text, prefix, previous, place) in wire.thinking_signatures(request):
        given = block.get(wire.signature_field(block), "").split(".")
        if len(given) != 4 or given[0] != text:
            yield "invalid signature in a thinking block"
        elif message is latest and given[3] != place:
            yield "the thinking blocks of the latest assistant message may not be modified"
        elif BINDS_THINKING.search(model) and (given[1] != prefix or previous not in ("first", given[2])):
            yield "invalid signature in a thinking block: it is bound to a different conversation"


def _manual_mode(messages, request, model):
    if (request.get("thinking") or {}).get("type") != "enabled":
        return
    opening = None
    for role, blocks in _merged(messages):
        if role == "user" and blocks != _of_type(blocks, "tool_result"):
            opening = None
        elif role == "assistant" and opening is None:
            opening = blocks
    if opening and not _of_type(opening[:1], *wire.THINKING):
        yield "with thinking enabled, the final assistant turn must start with a thinking block"


def _responses_pairs(items, request, model):
    waiting = []
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        pair = (kind.removesuffix("_output"), item.get("call_id"))
        if kind in _HARNESS_CALLS:
            waiting.append(pair)
        elif pair in waiting:
            waiting.remove(pair)
        elif pair[0] in _HARNESS_CALLS and pair[1] and not request.get("previous_response_id"):
            yield f"input.{index}: no {pair[0]} was found for the output with call_id {pair[1]}"
        if kind == "computer_call_output" and not (
            isinstance(item["output"], dict) and item["output"].get("type") == "computer_screenshot"
        ):
            yield f"input.{index}: the output of a computer call must be a screenshot"
        if kind == "message" and item.get("role") == "assistant" and isinstance(item["content"], list):
            if _of_type(item["content"], "input_text", "text"):
                yield f"input.{index}: an assistant's text has the type output_text"
        elif any(isinstance(parts := item.get(key), list) and _of_type(parts, "text") for key in ("content", "output")):
            yield f"input.{index}: text has the type input_text, not as in {parts}"
    may_wait = {item["call_id"] for item in items if item.get("async")}
    yield from (f"no output was found for the {kind} {id}" for kind, id in waiting if id not in may_wait)


def _responses_reasoning(items, request, model):
    """A provider remembers which items came with which reasoning. Here their ids say so: `fc_rs_7_0` follows `rs_7`."""
    seen = set()
    for item, following in pairwise([*items, {"role": "user"}]):
        if item.get("type") == "reasoning":
            seen.add(item.get("id"))
            by_model = following.get("role", "assistant") == "assistant" and "_output" not in following.get("type", "")
            if "id" not in item or "summary" not in item:
                yield "a reasoning item needs an id and a summary"
            elif not by_model or not following.get("id", f"_{item['id']}_0").endswith(f"_{item['id']}_0"):
                yield f"the reasoning item {item['id']} was provided without its required following item"
        elif (needed := re.search(r"_(rs_\w+)_\d+$", item.get("id") or "")) and needed[1] not in seen:
            yield f"the item {item['id']} was provided without its required reasoning item"


def _configuration_updates(items, request, model):
    if any(before.get("type") == item.get("type") == "configuration_update" for before, item in pairwise(items)):
        yield "configuration_update items may not be adjacent"


def _markers(messages, request, model):
    nodes = list(wire.nodes(wire.prefix_of(request)))
    if sum("prompt_cache_breakpoint" in node for node in nodes) > 50:
        yield "too many prompt_cache_breakpoint fields"
    if any("prompt_cache_breakpoint" in node for node in nodes) and not re.search(r"gpt-(5\.6|[6-9])", model):
        yield f"{model} does not take prompt_cache_breakpoint"
    marked = [node for node in nodes if node.get("cache_control")]
    if marked and model.startswith("gpt"):
        yield f"{model} does not take cache_control"
    if any(node.get("type") in wire.THINKING or node.get("text") == "" for node in marked):
        yield "cache_control may not sit on thinking or on empty text"
    lifetimes = [node["cache_control"].get("ttl", "5m") for node in (*marked, request) if node.get("cache_control")]
    if len(lifetimes) > MAX_MARKERS:
        yield f"at most {MAX_MARKERS} blocks may have cache_control, found {len(lifetimes)}"
    if ("5m", "1h") in pairwise(lifetimes):
        yield "a 1h cache_control may not come after a 5m one"
    last = wire.blocks_of(messages[-1])[-1:]
    if request.get("cache_control") and last and last[0].get("cache_control") and len(set(lifetimes[-2:])) > 1:
        yield "the top-level cache_control and that of the last block differ in ttl"


def _images(messages, request, model):
    if "claude" in model and len(_of_type(wire.nodes(messages), *wire.IMAGES)) > MAX_CLAUDE_IMAGES:
        yield f"at most {MAX_CLAUDE_IMAGES} images are allowed"
