"""Providers' newer features: what the model is not shown, what is depended on, and what the provider holds."""

import base64
import json
import re

import pytest

from support import replies, validity, wire
from support.harness import assert_accepted, cuts_of, fit_each_call, text_of
from support.histories import image_part, png, prose, results, talk, tool, tool_loop, tool_round, user
from support.replies import Call, Reply

CLAUDE = "claude-opus-4-8"
TASK = user(prose("task", 60))


def said(*blocks):
    return {"role": "assistant", "content": [*blocks]}


def use(call_id, name="read", **fields):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {"path": call_id}, **fields}


def result(call_id, content, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def function_call(call_id, name="read", **fields):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}", **fields}


def output(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def digests(fit, history):
    """The indexes of the messages that hold lines of rounds other than their own."""

    def lines(message):
        return {*re.findall(r"tool\d+x\d+|page_\d+", text_of(message))}

    pairs = enumerate(zip(fit.messages, fit.origins, strict=True))
    return [n for n, (sent, origin) in pairs if lines(sent) - lines({} if origin is None else history[origin])]


def rows(name):
    return json.dumps(prose(name, 400).splitlines())


def anthropic_program(number, calls=2):
    """Its messages but for the last turn, and the block with which that turn opens."""
    caller = {"type": "code_execution_20260120", "tool_id": f"srvtoolu_{number}"}
    code = {"type": "server_tool_use", "id": caller["tool_id"], "name": "code_execution", "input": {"code": "run()"}}
    messages = []
    for call_id in (f"p{number}n{n}" for n in range(calls)):
        messages += [said(use(call_id, caller=caller)), user([result(call_id, rows(f"unseen{call_id}"))])]
    messages[0]["content"].insert(0, code)
    printed = {"type": "code_execution_result", "stdout": prose(f"tool{number}", 8), "stderr": "", "return_code": 0}
    return messages, {"type": "code_execution_tool_result", "tool_use_id": code["id"], "content": printed}


def responses_program(number):
    caller = {"type": "program", "caller_id": f"prog{number}"}
    return [
        {
            "type": "program",
            "id": f"pg_{number}",
            "call_id": f"prog{number}",
            "code": "run()",
            "fingerprint": "f" * 900,
        },
        function_call(f"p{number}", caller=caller),
        output(f"p{number}", rows(f"unseenp{number}")),
        {
            "type": "program_output",
            "id": f"po_{number}",
            "call_id": f"prog{number}",
            "result": prose(f"tool{number}", 8),
        },
    ]


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_a_running_programs_input_is_not_counted_clipped_or_marked(planner_for, format):
    running = anthropic_program(0)[0] if format == "anthropic" else responses_program(0)[:3]
    planner, model = planner_for(context_limit=5000), CLAUDE if format == "anthropic" else "gpt-5"
    assert not planner.fit([TASK, *running], task_id="short", model=model).cut
    fit = planner.fit([TASK, *tool_loop(format, 25), *running], task_id="long", model=model)
    assert fit.cut
    assert fit.messages[-len(running) :] == running
    assert_accepted([fit])


def test_the_cache_marker_stands_before_a_running_program(planner_for):
    history = [TASK, *tool_loop("anthropic", 2), *anthropic_program(0, calls=5)[0]]
    fit = planner_for(CLAUDE, 9000).fit(history, task_id="task")
    assert [n for n, message in enumerate(fit.messages) if "cache_control" in json.dumps(message)] == [0, 4]


def test_programs_that_follow_each_other_without_a_pause_leave_whole(planner_for):
    history, ending = [TASK], None
    for number in range(30):
        messages, next_ending = anthropic_program(number)
        messages[0]["content"][:0] = [ending] if ending else []
        history, ending = [*history, *messages], next_ending
    fits = fit_each_call(planner_for(CLAUDE, 5000), history)
    assert len(cuts_of(fits)) > 1
    assert_accepted(fits)
    for fit in fits:
        for block in (node for node in wire.nodes(fit.messages) if node.get("type") == "tool_result"):
            assert block["content"] == rows(f"unseen{block['tool_use_id']}")
        assert "unseen" not in text_of(
            [each for each, origin in zip(fit.messages, fit.origins, strict=True) if origin is None]
        )


def test_a_finished_programs_result_never_carries_the_digest(planner_for):
    history = [
        TASK,
        *(item for n in range(25) for item in (*responses_program(n), *tool_loop("responses", 1, start=n))),
    ]
    fits = fit_each_call(planner_for("gpt-5", 5000), history)
    assert_accepted(fits)
    assert digests(fits[-1], history)
    for fit in fits:
        for item in (item for item in fit.messages if item.get("call_id", "").startswith("p") and "output" in item):
            assert item in history


def deferred_tools(format, number=100):
    return [tool(format, f"tool_{n}", prose(f"about{n}", 10)) | {"defer_loading": True} for n in range(number)]


def search(kind, number):
    """A round that loads `tool_<number>`."""
    reference = {"type": "tool_reference", "tool_name": f"tool_{number}"}
    if kind == "client":
        return [said(use(f"s{number}", "search")), user([result(f"s{number}", [reference])])]
    if kind == "server":
        found = {"type": "tool_search_tool_search_result", "tool_references": [reference]}
        call = use(f"srvtoolu_{number}", "tool_search_tool_regex") | {"type": "server_tool_use"}
        answer = {"type": "tool_search_tool_result", "tool_use_id": call["id"], "content": found}
        return [said(call, answer, use(f"s{number}")), user([result(f"s{number}", "ok")])]
    return [
        {"type": "tool_search_call", "call_id": f"s{number}", "execution": "client", "arguments": {"query": "x"}},
        {"type": "tool_search_output", "call_id": f"s{number}", "tools": deferred_tools("responses", number + 1)[-1:]},
    ]


in_every_search = pytest.mark.parametrize(
    ("kind", "format", "model"),
    [("client", "anthropic", CLAUDE), ("server", "anthropic", CLAUDE), ("output", "responses", "gpt-5")],
)


@in_every_search
def test_a_deferred_tool_counts_only_once_it_is_loaded(planner_for, kind, format, model):
    planner, tools = planner_for(model, 8000), [tool(format, "read"), *deferred_tools(format)]
    bare = planner.fit([TASK], task_id="bare", tools=tools[:1])
    assert planner.fit([TASK], task_id="task", tools=tools).tokens == bare.tokens
    loaded = planner.fit([TASK, *search(kind, 7)], task_id="task", tools=tools)
    assert loaded.tokens - bare.tokens > wire.tokens(tools[8]) + 30
    loaded.record_usage({"input_tokens": loaded.tokens - 300})
    assert planner.fit([TASK, *search(kind, 7)], task_id="task", tools=tools).tokens == loaded.tokens - 300


def test_the_deferred_tools_of_a_namespace_are_not_counted(planner_for):
    namespace = {"type": "namespace", "name": "crm", "description": "Customers.", "tools": deferred_tools("responses")}
    assert planner_for("gpt-5").fit([user("Go.")], task_id="task", tools=[namespace]).tokens < 100


@in_every_search
def test_a_tool_stays_loaded_while_it_is_in_use_and_not_for_ever(planner_for, kind, format, model):
    history, loader = [TASK, *search(kind, 7)], search(kind, 7)
    for number in range(30):
        history += tool_round(format, number, prose(f"tool{number}", 10), name="read" if number % 4 else "tool_7")
    in_use = len(history)
    history += tool_loop(format, 45, start=100)
    fits = fit_each_call(planner_for(model, 7000, cache_markers=False), history, tools=deferred_tools(format))
    early = [fit for fit in fits[1:] if fit.origins[-1] < in_use]
    assert cuts_of(early)
    assert all(fit.messages[1:3] == loader for fit in early)
    assert loader[1] not in fits[-1].messages
    assert_accepted(fits)


def test_an_agent_that_loads_tools_without_end_still_fits(planner_for):
    history = [TASK, *(message for number in range(60) for message in search("client", number))]
    fits = fit_each_call(planner_for(CLAUDE, 7000), history, tools=deferred_tools("anthropic"))
    assert len(cuts_of(fits)) > 1
    assert_accepted(fits)


def compacted(summary):
    compaction = said({"type": "compaction", "content": summary}, use("after"))
    return [TASK, *tool_loop("anthropic", 30), compaction, user([result("after", "ok")])]


def test_what_precedes_a_compaction_is_not_counted_and_carries_no_digest(planner_for):
    planner, history = planner_for(CLAUDE, 5000), compacted("The ledger is half read.")
    fit = planner.fit(history, task_id="task")
    assert not fit.cut
    assert fit.tokens < 200
    history += tool_loop("anthropic", 20, start=100)
    fit = planner.fit(history, task_id="task")
    assert fit.origins[:2] == [0, 61]
    assert digests(fit, history)
    assert "tool3x3" in planner.recall("task", "tool3x3")
    assert_accepted([fit])


def test_a_compaction_that_failed_changes_nothing(planner_for):
    fit = planner_for(CLAUDE, 5000).fit(compacted(None), task_id="task")
    assert fit.cut.tokens_before > 5000


@pytest.mark.parametrize("as_blocks", [False, True])
def test_a_turn_scoped_system_message_is_free_once_cleared_and_never_marked(planner_for, as_blocks):
    history = [TASK]
    for number in range(60):
        text = prose(f"system{number}", 15)
        content = [{"type": "text", "text": text}] if as_blocks else text
        history += tool_round("anthropic", number, prose(f"tool{number}", 5))
        history.append({"role": "system", "content": content, "clear_at": "next_user_message"})
    fits = fit_each_call(planner_for(CLAUDE, 6000), history)
    assert_accepted(fits)
    assert 0 < len(cuts_of(fits)) < 10
    assert fits[5].tokens - fits[4].tokens < wire.tokens(history[3])
    assert all(fit.messages[-1] is history[fit.origins[-1]] for fit in fits[1:])
    assert "system3x" not in text_of(fits[-1].messages)


def test_a_threads_new_messages_pass_uncut(planner_for):
    messages, thread = [user([result("held", prose("tool0", 400))])], {"type": "continue", "previous_message_id": "m"}
    fit = planner_for(CLAUDE, cache_markers=False).fit(messages, task_id="task", thread=thread)
    assert fit.messages == messages


def test_a_system_message_may_hold_only_a_setting(planner_for):
    setting = {"role": "system", "output_config": {"effort": "low"}}
    history = [TASK, *tool_loop("anthropic", 2), setting, *tool_loop("anthropic", 20, start=2)]
    fits = fit_each_call(planner_for(CLAUDE, 5000), history)
    assert cuts_of(fits)
    assert setting in fits[-1].messages
    assert_accepted(fits)


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_a_call_that_runs_on_stays_until_it_ends_and_the_rest_leaves_as_usual(planner_for, format):
    if format == "anthropic":
        start = [said(use("job", "build")), user([result("job", "Started.", status="running")])]
        end = [said(use("w", "wait")), user([result("w", "Over."), result("job", prose("tool999", 3))])]
    else:
        start, end = [function_call("job", "build", **{"async": True})], [output("job", prose("tool999", 3))]
    history = [TASK, *start, *tool_loop(format, 20), *talk(format, 50, "It is still building.", "And now?")]
    history += [*tool_loop(format, 10, start=20), *end]
    ended = len(history) - 1
    history += tool_loop(format, 40, start=100)
    fits = fit_each_call(planner_for(CLAUDE if format == "anthropic" else "gpt-5", 5000), history)
    assert_accepted(fits)
    waiting = [fit for fit in fits[1:] if fit.origins[-1] < ended]
    assert all(1 in fit.origins for fit in waiting)
    assert digests(waiting[-1], history)
    assert all((1 in fit.origins) == (ended in fit.origins) for fit in fits if fit.origins[-1] >= ended)
    assert "tool999x2" in text_of(next(fit for fit in fits if fit.origins[-1] == ended).messages)
    assert 1 not in fits[-1].origins


def test_async_calls_that_always_overlap_can_still_leave(planner_for):
    history = [TASK, function_call("job0", **{"async": True})]
    for number in range(1, 80):
        history += [
            function_call(f"job{number}", **{"async": True}),
            output(f"job{number - 1}", prose(f"tool{number}", 10)),
        ]
    fits = fit_each_call(planner_for("gpt-5", 4000), history)
    assert_accepted(fits)
    assert len(cuts_of(fits)) > 2
    assert all(fit.messages[-1] == history[fit.origins[-1]] for fit in fits)


def test_an_output_needs_no_call_id(planner_for):
    notice = {"type": "function_call_output", "name": "monitor", "output": prose("tool999", 3)}
    history = [TASK, notice, *tool_loop("responses", 20), notice]
    fit = planner_for("gpt-5").fit(history, task_id="task")
    assert fit.cut
    assert fit.messages[-3:] == history[-3:]


@pytest.mark.parametrize("referred", [["reasoning", "message"], ["reasoning", "message", "function_call"]])
def test_rounds_that_the_provider_holds_leave_like_any_other(planner_for, referred):
    held, history = {}, [TASK]
    for number in range(120):
        reply = Reply("Reading on.", [Call("read", {"page": number}, f"c{number}")], "Next page.")
        for item in replies.turn("responses", reply, number):
            held[item["id"]] = item
            history.append({"type": "item_reference", "id": item["id"]} if item["type"] in referred else item)
        history += results("responses", [(f"c{number}", prose(f"tool{number}", 10))])
    planner = planner_for("gpt-5", 5000)
    fits = [planner.fit(history[:end], task_id="task") for end in range(1, len(history) + 1, 4)]
    for fit in fits:
        resolved = [held.get(item.get("id"), item) for item in fit.messages]
        assert validity.problems("responses", {"input": resolved}, "gpt-5") == []
    assert len(fits[-1].messages) < 60
    assert all(fits[-1].messages[n]["type"] == "function_call_output" for n in digests(fits[-1], history) or [0])


def test_usage_is_believed_however_much_the_provider_holds(planner_for):
    planner, history = planner_for("gpt-5", 50_000), [TASK, {"type": "item_reference", "id": "msg_1"}, user("Go on.")]
    planner.fit(history, task_id="task").record_usage({"input_tokens": 20_000})
    assert planner.fit(history, task_id="task").tokens == 20_000


def test_a_sub_agents_task_stays(planner_for):
    task = {"type": "agent_message", "author": "root", "recipient": "worker"}
    task["content"] = [
        {"type": "input_text", "text": "Audit the ledger."},
        {"type": "encrypted_content", "encrypted_content": "c2Vh"},
    ]
    for opening in (
        [],
        [{"role": "developer", "content": "You are a worker."}, user("<environment_context>x</environment_context>")],
    ):
        fit = planner_for("gpt-5").fit([*opening, task, *tool_loop("responses", 30)], task_id=str(len(opening)))
        assert fit.cut
        assert task in fit.messages


def test_we_cut_before_the_provider_would_clear_the_result_that_carries_the_digest(planner_for):
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 6000}}
    history = [TASK, *tool_loop("anthropic", 40)]
    fits = fit_each_call(planner_for(CLAUDE, 20_000), history, context_management={"edits": [edit]})
    assert cuts_of(fits)
    assert max(fit.tokens for fit in fits) < 6000


def test_an_unknown_block_gets_no_marker_and_an_unknown_item_is_not_the_newest_round(planner_for):
    last = user([{"type": "text", "text": "See this."}, {"type": "x_hologram", "id": "h1"}])
    fit = planner_for(CLAUDE, 5000).fit([TASK, said({"type": "text", "text": "Yes?"}), last], task_id="a")
    assert ["cache_control" in block for block in fit.messages[-1]["content"]] == [True, False]
    history = [TASK, *tool_loop("responses", 20, lines=30), {"type": "x_reminder", "text": "Hurry."}]
    assert planner_for("gpt-5", 5000).fit(history, task_id="b").messages[-3:] == history[-3:]


@pytest.mark.parametrize(("edge_px", "most"), [(2560, 20), (2000, 25)])
def test_claude_takes_over_twenty_images_only_if_none_is_large(planner_for, edge_px, most):
    history = [TASK, *(m for n in range(25) for m in tool_round("anthropic", n, "Shot.", image=png(edge_px, 20)))]
    fits = fit_each_call(planner_for(CLAUDE, None), history)
    assert max(text_of(fit.messages).count("image/png") for fit in fits) == most


@pytest.mark.parametrize(
    ("model", "is_cut"),
    [
        ("claude-sonnet-4-5", False),
        ("vertex_ai/claude-sonnet-4-5", True),
        ("bedrock/us.anthropic.claude-sonnet-4-6", True),
    ],
)
def test_the_limit_in_bytes_is_the_routes_own(planner_for, model, is_cut):
    megabytes = 19 if "bedrock" in model else 28
    padded = png() + "A" * 1_000_000
    history = [TASK, *(m for n in range(megabytes) for m in tool_round("anthropic", n, "Shot.", image=padded))]
    cut = planner_for(model, None).fit(history, task_id="task").cut
    assert (cut and cut.trigger) == ("bytes" if is_cut else None)


DATA = base64.b64encode(bytes(range(256)) * 1875).decode()
MP4 = base64.b64encode(
    b"\0\0\0\x18ftypisom....mvhd" + bytes(12) + (600).to_bytes(4) + (6000).to_bytes(4) + bytes(9000)
).decode()


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        ({"type": "input_audio", "audio_url": f"data:audio/mp3;base64,{DATA}"}, 3840),
        ({"type": "input_audio", "file_id": "file_1"}, 1920),
        ({"type": "video_url", "video_url": {"url": f"data:video/webm;base64,{DATA}"}}, 4800),
        ({"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{MP4}"}}, 3000),
        ({"type": "x_sound", "clip": {"url": f"data:audio/mp3;base64,{DATA}"}}, 3840),
        (image_part("responses", png(2048, 2048)) | {"detail": "low"}, 256),
    ],
    ids=["audio", "audio file", "video", "mp4", "unknown", "low detail"],
)
def test_media_are_counted_as_media(planner_for, part, tokens):
    format = "responses" if part["type"].startswith("input") else "chat"
    assert 0 <= planner_for("gpt-5.6", None).fit([user([part])], task_id="t", format=format).tokens - tokens < 30


@pytest.mark.parametrize("model", ["gpt-5.1-codex-max", "gpt-5.1-codex", "gpt-5.2-codex"])
def test_a_gpt_keeps_part_of_its_window_for_the_reply_whatever_the_map_lists(planner_for, model):
    history = [TASK, *tool_loop("responses", 9, lines=200)]
    cut = planner_for(model, None, high_watermark=0.1).fit(history, task_id="task").cut
    assert cut.window_tokens == 272_000
