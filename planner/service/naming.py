"""What a model call's headers say about its task: our own headers, and those that clients send unasked."""

import re
from typing import NamedTuple

from eviction_planner.service.upstream import NAMING_HEADERS, RawHeaders

_CLIENTS_OWN = re.compile(rb"(?:\A|[-_])((?:parent[-_])?(?:session|conversation|thread|agent))[-_]id\Z")
"""Under any vendor's prefix, as in `session-id`, `x-session-id` and `x-claude-code-agent-id`."""
_USABLE_ID = re.compile(rb"[!-}]{1,128}")
"""No tilde, which marks a stored id's owner. The client meant nothing by it, so any other value is passed over."""


class Names(NamedTuple):
    """Each is empty if it is not given."""

    task: str
    parent_task: str
    user: str
    session: str = ""
    """Only where no task is named. Unlike a task, it may hold several conversations."""


def names_in(headers: RawHeaders) -> Names:
    given = dict(reversed(headers))
    task, parent, user = (given.get(each.encode(), b"").decode(errors="backslashreplace") for each in NAMING_HEADERS)
    if task:
        return Names(task, parent, user)
    ids = {
        match[1].decode().replace("_", "-"): value.decode()
        for name, value in sorted(given.items(), key=lambda header: (-len(header[0]), header[0]))
        if (match := _CLIENTS_OWN.search(name)) and _USABLE_ID.fullmatch(value)
    }
    # From the widest to the narrowest. A client's main thread has the id of its session.
    path = [*dict.fromkeys(filter(None, (ids.get("session"), ids.get("thread") or ids.get("conversation"))))]
    if not path:
        return Names("", parent, user)
    path += filter(None, [ids.get("agent")])
    session, above = "/".join(path), path[0] if path[1:] else ids.get("parent-session", "")
    return Names("", parent or ("" if above == session else above), user, session)
