"""Who wrote a text is not its role."""

import pytest

from support.histories import FORMATS, MODELS, prose
from support.scorer import ScriptedScorer, plan
from support.working import Agent

TURNS = {
    "pasted code": "Why does this break?\n```js\nconst n{0} = rows.map(r => r.id);\n```",
    "a list": "Also:\n- rename it\n- sort by ward {0}\n- no colours\n- add a footer",
    "Hindi": "कृपया तालिका {0} को भी जोड़ दीजिए और मुझे बताइए।",
    "Thai": "ช่วยเพิ่มตารางที่ {0} ให้ด้วยครับ",
}


@pytest.mark.parametrize("prefix", ["", "[IMMUTABLE] "])
@pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)
def test_a_person_in_a_coding_chat_is_no_tool(planner_for, turn, prefix):
    agent, rule = Agent(planner_for(context_limit=6000)), prefix + turn.format("RULE")
    while not agent.cuts:
        number = len(agent.history)
        agent.replies(f"Here you are:\n```python\n{prose(f'agent{number}', 20)}\n```")
        agent.hears(turn.format(number) if number > 1 else rule)
    assert rule in agent.sent_as("user")
    assert "observation_round" not in {event.source_type for event in agent.cuts[0].events}


def test_a_harnesss_standard_complaint_is_no_person_though_it_is_prose(planner_for):
    agent = Agent(planner_for(context_limit=6000))
    complaint = (
        "Please give exactly one action in each turn. I found none that I could run, so nothing has happened yet."
    )
    while not agent.cuts:
        number = len(agent.history)
        agent.replies(f"```bash\ncat page_{number}\n```")
        output = f"<returncode>0</returncode>\n{prose(f'tool{number}', 20)}"
        agent.hears({5: complaint, 9: complaint, 13: "Leave the archive alone."}.get(number, output))
    assert [event.item_id for event in agent.cuts[0].events if event.source_type == "user"] == ["m14"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_harnesss_old_notices_leave_before_a_persons_words(planner_for, format):
    agent, request = Agent(planner_for(MODELS[format], 5000), format, task="hello"), prose("person", 25)
    agent.beside_results = lambda number: f"<status_block>\nStep {number}\n{prose('harness', 4)}\n</status_block>"
    agent.replies("What can I do?")
    agent.hears(request)
    for sent in agent.after_each_cut(4):
        assert request in sent
        assert sent.count("<status_block>") == 1


@pytest.mark.parametrize(
    "opening", ["<environment_context>\n<cwd>/srv/clinic</cwd>\n</environment_context>", "hi"], ids=["harness", "hi"]
)
def test_the_scorer_is_told_what_the_person_asks_for_now(planner_for, opening):
    first, latest = (
        "Draft the rota for March, with nobody on two nights.",
        "Forget March, and audit last year's overtime.",
    )
    with ScriptedScorer(then=plan) as scorer:
        agent = Agent(planner_for(checkpoint=False, **scorer.settings()), task=opening)
        for request in (first, latest):
            agent.hears(request)
            agent.reads()
            agent.replies("Very well.")
        agent.hears("Only May.")
        next(agent.after_each_cut())
    goal = scorer.prompts[0].text.partition("The first request:\n")[2]
    assert goal.startswith(f"{first}\n\nThe latest turns, which may amend or replace it:\n\n{latest}\n\nOnly May.")
