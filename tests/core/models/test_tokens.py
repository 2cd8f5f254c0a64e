import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eviction_planner.core.formats.message import Media, Message, Reasoning, Result, Text, ToolCall
from eviction_planner.core.models.bundled import encoding
from eviction_planner.core.models.tokens import counter_for

PROSE = "The invoice INV-2291 was refunded, and the customer's card ends in 4417.\n"
FRAGMENTS = [*"aZ9 \n\t,.:;\"'/_é漢，。🙂\u0301", "\r\n", "'s", "word", "  ", "1234", "<|endoftext|>", PROSE]
texts = st.builds(
    lambda fragments, times: "".join(fragments) * times,
    st.lists(st.sampled_from(FRAGMENTS), max_size=30),
    st.sampled_from([1, 3, 200]),
)
quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def exact(text, vocabulary="o200k_base"):
    return len(encoding(vocabulary).encode_ordinary(text))


@quick
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60))
def test_long_text_counts_exactly_as_the_models_own_tokenizer_does(fragments):
    unit = "".join(fragments) + "seam "
    text = unit * (10_000 // len(unit) + 1)
    assert counter_for("gpt-4o").text(text) == exact(text)
    assert counter_for("gpt-4-turbo").text(text) == exact(text, "cl100k_base")


def test_a_model_without_a_public_tokenizer_is_estimated_above_openais_count():
    for model in ("claude-sonnet-4-6", "gemini-2.5-pro", "my-model"):
        assert 1.2 < counter_for(model).text(PROSE * 50) / exact(PROSE * 50) < 1.7


def test_claude_from_4_7_counts_three_tenths_more():
    older, newer = (counter_for(model).text(PROSE * 50) for model in ("claude-opus-4-6", "claude-opus-4-7"))
    assert newer / older == pytest.approx(1.3, abs=0.01)


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "gemini-2.5-pro", "my-model"])
def test_cjk_is_estimated_at_no_less_than_a_token_a_character(model):
    text = "请把这份报告翻译成英文，并在周五之前寄给客户。注文はまだ届いていません。" * 100
    assert counter_for(model).text(text) >= len(text)


def test_digits_are_a_token_each_for_a_tokenizer_that_may_split_them():
    assert counter_for("gemini-2.5-pro").text("1234567890" * 30) >= 300


@pytest.mark.parametrize("unit", ["a", " ", "\n", "=", "漢", "QUJDa9/+x", "\ud800", "\0"], ids=ascii)
def test_one_giant_run_counts_in_proportion_to_its_length(unit):
    counter = counter_for("gpt-4o")
    short = unit * (4_096 // len(unit))
    assert counter.text(short * 100) == pytest.approx(100 * exact(short), rel=0.02)


def test_a_special_token_is_just_text():
    assert counter_for("gpt-4o").text("<|endoftext|>") > 1


@quick
@given(texts, st.integers(-1, 3_000), st.sampled_from(["gpt-4o", "my-model"]))
def test_head_and_tail_are_verbatim_and_use_the_budget_without_passing_it(text, tokens, model):
    counter = counter_for(model)
    head, tail = counter.head(text, tokens), counter.tail(text, tokens)
    assert text.startswith(head) and text.endswith(tail)
    for part in (head, tail):
        assert counter.text(part) <= max(tokens, 0)
        assert part == text or counter.text(part) >= tokens - 6


def test_a_message_counts_its_text_calls_results_and_unknown_blocks():
    counter = counter_for("gpt-4o")
    assert counter.message(Message("user", [Text("hello world")])) == exact("hello world\n") + 4
    long = PROSE * 20
    for message in (
        Message("assistant", calls=[ToolCall("c1", "write", long)]),
        Message("tool", results=[Result("c1", (Text(long),))]),
        Message("user", unknown=[long]),
    ):
        assert exact(long) + 4 <= counter.message(message) <= exact(long) + 10


def test_an_image_inside_a_result_is_counted():
    counter, image = counter_for("claude-sonnet-4-6"), Media("image", "https://example.com/a.png")
    bare, shown = (counter.message(Message("tool", results=[Result("c1", (), media)])) for media in ((), (image,)))
    assert shown - bare == counter.media(image) > 1_000


def test_reasoning_costs_its_hidden_length_or_its_visible_text_but_not_both():
    def cost(visible, hidden_length):
        return counter_for("claude-sonnet-4-6").message(
            Message("assistant", reasoning=[Reasoning(visible, hidden_length)])
        )

    assert cost("A summary.", 40_000) == cost("", 40_000) > 7_000
    assert cost(PROSE * 50, 300) > exact(PROSE * 50)


def test_tools_cost_their_schemas_and_what_the_provider_adds():
    tools = [{"name": "search", "description": PROSE, "input_schema": {"type": "object"}}]
    claude = counter_for("claude-sonnet-4-6")
    assert counter_for("gpt-4o").tools(tools) == exact(json.dumps(tools))
    assert claude.tools([]) == 0
    assert claude.tools(tools) > claude.text(json.dumps(tools)) + 300
    assert claude.tools([{"type": "computer_20250124", "name": "computer"}]) > claude.tools(tools) + 500
