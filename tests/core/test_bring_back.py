"""What a person's new turn asks about comes back from the archive. The conversations are synthetic."""

import json
import re
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from eviction_planner import ReviewPending
from support import replies, validity, wire
from support.harness import assert_accepted, text_of
from support.histories import DIALECTS, FORMATS, prose, results, talk, tool, tool_loop, tool_round, user
from support.native import Translator
from support.replies import Call, Reply

FACT = "the spare key hangs behind the boiler"
QUESTION = "Where does the spare key hang?"
OPENING = [user("Help me to look after the house.")]


@pytest.fixture
def planner_for(planner_for):
    """Cuts so deep that the digest has no room for the lines that are asked about."""
    return partial(planner_for, low_watermark=0.05)


def ended(format, history, number="end"):
    return [*history, *replies.turn(format, Reply("That is all for now."), number)]


def job(format, name="read"):
    """A tool showed the fact once, long ago."""
    early = tool_round(format, 900, f"{prose('tool900', 8)}\n{FACT}\n{prose('tool901', 8)}", name=name)
    return ended(format, [*OPENING, *early, *tool_loop(format, 20)])


def small_talk(start, turns):
    numbers = range(start, start + turns)
    return [each for n in numbers for each in talk("chat", n, prose(f"agent{n}", 4), f"Tell me about item {n} now.")]


def chat(*said):
    """A long chat without tools, with these pairs of a person's turn and its reply near its start."""
    history = [*OPENING, *small_talk(100, 3)]
    for pair in said:
        history += [{"role": "assistant", "content": "Go on."}]
        for index, text in enumerate(pair):
            history.append({"role": ("user", "assistant")[index % 2], "content": text})
        history += [user("Let us move on."), *small_talk(200 + len(history), 3)]
    return ended("chat", [*history, *small_talk(400, 60)])


def added(fit):
    """The planner's own messages that stand directly before the last one."""
    start = len(fit.messages) - 1
    while fit.origins[start - 1] is None:
        start -= 1
    return fit.messages[start:-1]


def ask(planner, history, question=QUESTION, **request):
    assert planner.fit(history[:-1], task_id="task", **request).receipt.cut_id
    return planner.fit([*history, user(question)], task_id="task", **request)


@pytest.mark.parametrize("declared", ["read", "recall_evicted"])
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: "-".join(filter(None, dialect)))
def test_a_tools_text_comes_back_in_a_result_and_later_requests_keep_it(planner_for, dialect, declared):
    format, planner = dialect.format, planner_for(dialect.model, 4000)
    history = job(format)
    asked = [*history, user(QUESTION)]
    later = [*asked, *talk(format, "next", "Behind the boiler.", "Thanks.")]
    translator = Translator(dialect.native)
    fields = translator.fields({"model": dialect.model, "tools": [tool(format, declared)]})
    fields["format"] = dialect.native or format
    fits = [planner.fit(translator.messages(each), task_id="task", **fields) for each in (history[:-1], asked, later)]
    requests = [translator.read_request(fit.request) for fit in fits]

    assert [FACT in text_of(fit.messages) for fit in fits] == [False, True, True]
    assert [validity.problems(fit.format, fit.request, dialect.model) for fit in fits[1:]] == [[], []]
    wire.assert_stable(requests)
    assert wire.unmarked(wire.messages_of(requests[1])[-1]) == asked[-1]
    (holder,) = [message for message in wire.messages_of(requests[1]) if FACT in text_of(message)]
    assert holder.get("role") == "tool" or holder.get("output") or holder["content"][0]["type"] == "tool_result"


def test_a_call_that_may_change_something_is_never_shown_as_made_again(planner_for):
    fit = ask(planner_for(), job("chat", "send_letter"))
    assert FACT not in text_of(fit.messages)
    assert not any(message.get("tool_calls") for message in added(fit))


def test_what_an_agent_with_tools_said_does_not_come_back_in_a_users_voice(planner_for):
    early = talk("chat", 1, f"{prose('agent1', 40)}\nThe page says that {FACT}.\n{prose('agent2', 40)}", "Go on.")
    fit = ask(planner_for(), ended("chat", [*OPENING, *early, *tool_loop("chat", 20)]))
    assert [message["role"] for message in added(fit) if FACT in text_of(message)] == ["assistant"]


def test_a_server_that_wants_reasoning_on_each_model_message_gets_the_field(planner_for):
    history = job("chat")
    history[-1]["reasoning_content"] = "Time to stop."
    ours = [each for each in added(ask(planner_for("deepseek/deepseek-reasoner"), history)) if each["role"] != "user"]
    assert ["reasoning_content" in each for each in ours] == [True, False, True]


@pytest.mark.parametrize("model", ["gpt-4o", "mistral/mistral-large-latest"])
def test_in_a_chat_a_reply_is_found_by_the_words_of_the_turn_before_it(planner_for, model):
    reply = f"{prose('agent7', 4)} Behind the boiler, on a nail."
    fit = ask(planner_for(model), chat(["Where should the spare keys be hanging?", reply]))
    assert "Behind the boiler, on a nail." in text_of(added(fit))
    assert_accepted([fit])


@pytest.mark.parametrize("turn", ["Thanks, go on.", "What is the capital of Peru?", f"[IMMUTABLE] {QUESTION}"])
def test_a_turn_about_nothing_that_left_gets_nothing(planner_for, turn):
    assert added(ask(planner_for(), job("chat"), turn)) == []


def test_a_question_about_words_that_are_everywhere_gets_nothing(planner_for):
    rounds = (tool_round("chat", n, f"commit {n} on the branch\n{prose(f'tool{n}', 3)}") for n in range(60))
    history = ended("chat", [*OPENING, *(message for each in rounds for message in each)])
    assert added(ask(planner_for(), history, "Which commit?")) == []
    assert "commit 17 on" in text_of(added(ask(planner_for(), history, "Which was commit 17?")))


@pytest.mark.parametrize(("question", "comes_back"), [("Which boiler?", False), (QUESTION, True)])
def test_one_word_taken_from_the_last_reply_is_a_follow_up_but_a_whole_subject_is_not(
    planner_for, question, comes_back
):
    history = [*job("chat")[:-1], *tool_loop("chat", 100, start=20)]
    history.append({"role": "assistant", "content": "I need the spare key that hangs somewhere, to reach the boiler."})
    assert (FACT in text_of(added(ask(planner_for(), history, question)))) == comes_back


def test_small_talk_before_a_question_does_not_hide_it(planner_for):
    turn = f"Greetings from Lisbon, where sardines, trams, tiles, custard tarts and fado fill my holiday. {QUESTION}"
    assert FACT in text_of(added(ask(planner_for(), job("chat"), turn)))


def test_a_statement_must_match_one_turn_and_not_words_strewn_over_several(planner_for):
    first, second = f"{prose('agent7', 4)} The weather was sunny.", f"{prose('agent8', 4)} The garden has tulips."
    history = chat(["How was it?", first, "And then?", second])
    assert added(ask(planner_for(), history, "Sunny weather suits a garden with tulips.")) == []
    assert "weather was sunny" in text_of(added(ask(planner_for(), history, "Tell me about the sunny weather.")))


def test_every_line_that_has_the_whole_subject_comes_back_and_few_that_have_a_part(planner_for):
    whole, part = ([f"{words} number {n} is in hall {n}" for n in range(10)] for words in ("spare key", "spare"))
    early = [
        each
        for n, line in enumerate([*whole, *part])
        for each in tool_round("chat", 900 + n, f"{prose(f'tool9{n}', 3)}\n{line}", name="read")
    ]
    history = ended("chat", [*OPENING, *early, *tool_loop("chat", 60)])
    sent = text_of(added(ask(planner_for(context_limit=8000), history, "Where is each spare key?")))
    assert all(line in sent for line in whole) and sum(line in sent for line in part) <= 4


def test_a_harnesss_blocks_around_a_question_are_not_part_of_it(planner_for):
    block = {"type": "text", "text": f"<system-reminder>{prose('harness1', 10)}</system-reminder>"}
    assert FACT in text_of(added(ask(planner_for(), job("chat"), [block, {"type": "text", "text": QUESTION}, block])))
    assert added(ask(planner_for(), job("chat"), [block])) == []


def test_a_harnesss_note_after_a_result_gets_nothing(planner_for):
    planner, history = planner_for(), job("chat")[:-1]
    assert added(planner.fit([*history, user("Status: spare key, boiler.")], task_id="task")) == []
    assert added(planner.fit([*history, user(QUESTION)], task_id="task"))


@pytest.mark.parametrize("recall_tokens", [0, 10, 150, 400])
def test_recall_tokens_bounds_what_is_added(planner_for, recall_tokens):
    fit = ask(planner_for(recall_tokens=recall_tokens), job("chat"), "Which parcel refund ledger hangs by the boiler?")
    assert wire.tokens(added(fit)) <= recall_tokens
    assert bool(added(fit)) == (recall_tokens >= 150)


def test_it_outlasts_a_restart_and_a_fork_gets_only_its_own(planner_for):
    history = job("chat")
    first = ask(planner_for(), history)
    fork = planner_for().fit([*history, user("Thanks, go on.")], task_id="task")
    restarted = planner_for(recall_tokens=0)
    again = restarted.fit([*history, user(QUESTION), *tool_round("chat", 50, "ok")], task_id="task")

    assert FACT not in text_of(fork.messages)
    assert FACT in text_of(first.messages)
    wire.assert_stable([first.request, again.request])
    assert len(restarted.store.cuts(kind="recall")) == 1


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5"])
def test_a_harness_that_keeps_our_messages_sends_the_same_and_the_next_cut_takes_it_away(planner_for, model):
    planner, whole = planner_for(model, 4000), job("chat")[:-1]
    kept, fits = whole, []
    for new in ([], talk("chat", "end", "Done.", QUESTION), *(tool_loop("chat", 1, start=n) for n in range(30, 45))):
        whole, fit = [*whole, *new], planner.fit([*kept, *new], task_id="keeps")
        assert wire.unmarked(fit.messages) == wire.unmarked(planner.fit(whole, task_id="whole").messages)
        kept = fit.messages
        fits.append(fit)

    next_cut = next(index for index, fit in enumerate(fits) if index and fit.cut)
    holds = ["brought back" in text_of(fit.messages) for fit in fits]
    assert holds == [0 < index < next_cut for index in range(len(fits))] and next_cut > 2
    restored = wire.unmarked(planner.restore("keeps"))
    assert restored == whole[: len(restored)]


def test_it_is_logged_on_the_chain_and_is_not_counted_as_a_cut(planner_for):
    planner = planner_for()
    fit = ask(planner, job("chat"))
    (entry,) = planner.store.cuts(kind="recall")

    assert fit.cut is None
    assert (entry.trigger, entry.tokens_after) == ("question", fit.tokens)
    assert [(event.item_id, event.action) for event in entry.events] == [("m1", "recalled")]
    assert '"spare"' in entry.events[0].reasoning
    assert len(planner.store.cuts()) == planner.store.tasks()[0].cuts == 1
    assert planner.store.verify().problems == ()
    planner.purge("task")
    assert planner.store.cuts(every_kind=True) == []


def test_nothing_is_added_that_cannot_be_logged(planner_for, tmp_path):
    planner, history = planner_for(), job("chat")
    planner.fit(history[:-1], task_id="task")
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.execute("DROP TABLE eviction_events")
    assert added(planner.fit([*history, user(QUESTION)], task_id="task")) == []


def test_a_request_with_no_room_for_it_is_cut_first(planner_for):
    planner, history = planner_for(), job("chat")[:-1]
    while planner.fit(history, task_id="task").tokens < 2300:
        history += tool_round("chat", len(history) + 1000, "one short line")
    fit = planner.fit([*ended("chat", history), user(QUESTION)], task_id="task")
    assert fit.cut and fit.tokens <= 2400
    assert FACT in text_of(added(fit))


def test_an_old_request_comes_back_with_what_came_of_it(planner_for):
    turn = f"{prose('person7', 70)}\nCancel the plumber's visit.\n{prose('person8', 70)}"
    fit = ask(planner_for(), chat([turn, "Done, and they will not come."]), "What about the plumber's visit?")
    assert "Cancel the plumber's visit." in text_of(added(fit))
    assert "Done, and they will not come." in text_of(added(fit))


def test_an_old_call_comes_back_with_how_it_ended(planner_for):
    call = Call("edit", {"path": "notes.txt", "text": f"{prose('agent9', 70)}\nSell the piano."}, "call_edit")
    early = [*replies.turn("chat", Reply(calls=[call]), 900), *results("chat", [(call.id, "Refused: read only.")])]
    history = ended("chat", [*OPENING, *early, *tool_loop("chat", 20)])
    sent = text_of(added(ask(planner_for(), history, "Did we sell the piano?", tools=[tool("chat", "recall_evicted")])))
    assert "Sell the piano." in sent and "notes.txt" in sent and "Refused: read only." in sent


@pytest.mark.parametrize("format", FORMATS)
def test_of_parallel_calls_a_result_comes_back_with_its_own_whatever_their_order(planner_for, format):
    calls = [Call("read", {"path": f"{name}.txt"}, f"call_{name}") for name in ("attic", "cellar", "shed")]
    texts = {"call_cellar": f"{prose('tool900', 8)}\n{FACT}\n{prose('tool901', 8)}", "call_shed": "", "call_attic": "x"}
    early = [*replies.turn(format, Reply(calls=calls), 900), *results(format, texts.items())]
    planner = planner_for()
    fit = ask(planner, ended(format, [*OPENING, *early, *tool_loop(format, 20)]))
    for text in (next(filter(lambda text: FACT in text, wire.strings(added(fit)))), planner.recall("task", QUESTION)):
        assert re.findall(r"\w+\.txt", text) == ["cellar.txt"]


STALE = f"{prose('tool900', 8)}\nThe alarm panel code is 4471.\n{prose('tool901', 8)}"


@pytest.mark.parametrize("rounds_since", [1, 20], ids=["in the request", "in the archive"])
@pytest.mark.parametrize("correction", ["The alarm panel takes 9035 from today.", "4471 was wrong: use 9035."])
def test_a_stale_value_comes_back_only_with_its_correction_after_it(planner_for, correction, rounds_since):
    history = [*OPENING, *tool_round("chat", 900, STALE), *tool_loop("chat", 20)]
    history += tool_round("chat", 901, f"{prose('tool902', 3)}\n{correction}\n{prose('tool903', 3)}")
    history += [*tool_round("chat", 902, "The alarm panel was dusted."), *tool_loop("chat", rounds_since, start=30)]
    planner = planner_for()
    planner.fit(history[:43], task_id="task")
    sent = text_of(ask(planner, ended("chat", history), "What is the alarm panel code?").messages)
    assert sent.rindex("code is 4471") < sent.rindex("9035")


def test_a_person_who_corrects_themselves_in_the_next_turn_is_quoted_with_both(planner_for):
    first = f"{prose('person7', 70)}\nThe alarm panel code is 4471.\n{prose('person8', 70)}"
    history = chat([first, "Noted.", "Perdón, 9035.", "Noted again."])
    sent = text_of(ask(planner_for(), history, "What is the alarm panel code?").messages)
    assert sent.rindex("code is 4471") < sent.rindex("9035")


def test_what_a_reviewer_evicted_stays_out(planner_for):
    planner, history = planner_for(review=True), job("chat")
    with pytest.raises(ReviewPending) as pending:
        planner.fit(history[:-1], task_id="task")
    planner.reviews.approve(pending.value.review_id, reviewer="reviewer", evict=["m1"])
    assert FACT not in json.dumps(ask(planner, history).messages)
