import json

import pytest

from eviction_planner.evals.recordings.recording import Recording


@pytest.fixture(scope="session")
def run_of():
    """Builds a Chat Completions run from (arguments, result) pairs. It ends with a reply of the agent's."""

    def build(*rounds, task="Settle the account.", reply="Done.", **fields):
        messages = [{"role": "user", "content": task}]
        for number, (arguments, result) in enumerate(rounds):
            function = {"name": "look_up", "arguments": json.dumps(arguments)}
            call = {"id": f"c{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return Recording("run", [*messages, {"role": "assistant", "content": reply}], **fields)

    return build


@pytest.fixture(scope="session")
def forgetful_run(run_of):
    """Twenty pages of records that look alike, and a last call that needs one record of each of the first five."""
    pages = [
        "\n".join(f"invoice INV-{page:02}{row:02} is for order {7000 + 37 * row + page}" for row in range(30))
        for page in range(20)
    ]
    wanted = [f"INV-{page:02}{11 + page}" for page in range(5)]
    rounds = [({"page": page, "from": f"INV-{page:02}00"}, text) for page, text in enumerate(pages)]
    return run_of(*rounds, ({"pay": wanted}, "paid"))
