"""Every kind of block and item in the installed SDKs' request types has a rule. A new SDK's new kinds fail here.

To pass again, decide what the new kind is, teach its format if need be, and list it below.
"""

from typing import Literal, get_args, get_origin, get_type_hints

import botocore.session
import pytest
from anthropic.types.beta import BetaMessageParam
from google.genai.types import Part
from openai.types.beta.beta_response_input_item_param import BetaResponseInputItemParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from typing_extensions import is_typeddict

from eviction_planner.core.formats.registry import FORMATS

# By what each is read as. What is "passed" is counted as its JSON, and stays or leaves with its message.
RULES = {
    "chat": {"text": "text", "media": "image_url input_audio file", "passed": "refusal"},
    "anthropic": {
        "text": "text search_result",
        "media": "image document",
        "reasoning": "thinking redacted_thinking",
        "call": "tool_use server_tool_use mcp_tool_use",
        "result": "tool_result web_search_tool_result web_fetch_tool_result advisor_tool_result mcp_tool_result "
        "code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result "
        "tool_search_tool_result",
        "fixed": "compaction",
        "loads": "tool_reference tool_addition mcp_tool_listing",
        "passed": "browser_state container_upload tool_removal fallback",
    },
    "responses": {
        "text": "message agent_message input_text output_text",
        "media": "input_image input_file input_audio image_generation_call",
        "reasoning": "reasoning encrypted_content",
        "call": "function_call custom_tool_call computer_call shell_call local_shell_call apply_patch_call program "
        "file_search_call web_search_call code_interpreter_call mcp_call mcp_approval_request tool_search_call "
        "multi_agent_call clock_call video_metadata_call video_read_call",
        "result": "function_call_output custom_tool_call_output computer_call_output shell_call_output program_output "
        "local_shell_call_output apply_patch_call_output mcp_approval_response multi_agent_call_output "
        "clock_call_output video_metadata_call_output video_read_call_output",
        "fixed": "compaction compaction_trigger configuration_update additional_tools mcp_list_tools",
        "loads": "tool_search_output",
        "reference": "item_reference",
        "passed": "refusal reasoning_deadline current_time_reminder input_video_reference",
    },
    "gemini": {
        "text": "text",
        "media": "inline_data file_data",
        "reasoning": "thought thought_signature",
        "call": "function_call",
        "result": "function_response",
        "passed": "executable_code code_execution_result tool_call tool_response audio_transcription media_resolution "
        "media_processing part_metadata video_metadata speech_metadata document_metadata spreadsheet_metadata "
        "audio_metadata image_metadata",
    },
    "bedrock": {
        "text": "text json guardContent citationsContent searchResult",
        "media": "image document video audio",
        "reasoning": "reasoningContent",
        "call": "toolUse",
        "result": "toolResult",
        "passed": "cachePoint toolAddition toolRemoval",
    },
}


def dicts_in(hint):
    if is_typeddict(hint):
        yield hint
    elif get_origin(hint) is not Literal:
        for argument in get_args(hint):
            yield from dicts_in(argument)


def example(hint, depth=0):
    """With every field, and of each union the first member."""
    if is_typeddict(hint):
        return {name: example(each, depth + 1) for name, each in get_type_hints(hint).items() if depth < 3}
    if get_origin(hint) is Literal:
        return get_args(hint)[0]
    if arguments := get_args(hint):
        inner = example(arguments[0], depth)
        return {"Iterable": [inner], "list": [inner], "dict": {}}.get(get_origin(hint).__name__, inner)
    return {str: "x", int: 1, float: 1.0, bool: False}.get(hint, {})


def blocks_in(holder):
    for field in ("content", "output"):
        for block in dicts_in(get_type_hints(holder).get(field)):
            if kind := example(block).get("type"):
                yield kind, example(block)
                if kind == "tool_result":
                    yield from blocks_in(block)


def in_a_message(block):
    return {"role": "user" if block["type"] == "tool_result" else "assistant", "content": [block]}


def typed_messages(union):
    return [(kind, in_a_message(block)) for holder in dicts_in(union) for kind, block in blocks_in(holder)]


def responses_items():
    for item in (*dicts_in(ResponseInputItemParam), *dicts_in(BetaResponseInputItemParam)):
        yield (kind := example(item)["type"]), example(item)
        if kind in ("message", "agent_message", "function_call_output", "custom_tool_call_output"):
            yield from ((kind, in_a_message(block)) for kind, block in blocks_in(item))


def gemini_parts():
    named = {"name": "x", "response": {}, "mime_type": "image/png"}
    for name, field in Part.model_fields.items():
        value = {"text": "x", "thought": True, "thought_signature": "c2ln"}.get(name, named)
        for spelling in (name, field.alias):
            yield name, {"role": "user", "parts": [{spelling: value} | ({"text": "x"} if value is True else {})]}


def bedrock_example(shape):
    if shape.type_name == "structure":
        members = [*shape.members.items()][: 1 if shape.is_tagged_union else None]
        return {name: bedrock_example(member) for name, member in members}
    return [bedrock_example(shape.member)] if shape.type_name == "list" else "x"


def bedrock_blocks():
    service = botocore.session.Session().get_service_model("bedrock-runtime")
    for union in ("ContentBlock", "ToolResultContentBlock", "SystemContentBlock"):
        for name, shape in service.shape_for(union).members.items():
            yield name, {"role": "user", "content": [{name: bedrock_example(shape)}]}


EXAMPLES = {
    "chat": lambda: typed_messages(ChatCompletionMessageParam),
    "anthropic": lambda: typed_messages(BetaMessageParam),
    "responses": responses_items,
    "gemini": gemini_parts,
    "bedrock": bedrock_blocks,
}


def reading(message):
    found = {
        "fixed": message.fixed,
        "reference": message.is_reference,
        "loads": message.loads and not (message.results and message.role == "assistant"),
        "call": message.calls,
        "result": message.results,
        "media": message.media,
        "text": message.texts,
        "reasoning": message.reasoning,
    }
    return next((name for name, value in found.items() if value), "passed")


@pytest.mark.parametrize("format", FORMATS)
def test_every_kind_in_the_sdk_is_read_by_its_rule(format):
    rules = {(kind, rule) for rule, kinds in RULES[format].items() for kind in kinds.split()}
    assert {(kind, reading(FORMATS[format].read(message))) for kind, message in EXAMPLES[format]()} == rules
