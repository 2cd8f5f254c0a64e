"""A command, from the start of its proxy to the end of both."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from eviction_planner.core.planner import Planner
from eviction_planner.schemas.settings import Settings
from eviction_planner.service import mcp
from eviction_planner.service.app import OneCommand, create_app
from eviction_planner.service.run.addresses import Addresses
from eviction_planner.service.run.child import run_to_its_end
from eviction_planner.service.run.clients import point_at_proxy
from eviction_planner.service.run.launch import Launch
from eviction_planner.service.run.tally import Tally
from eviction_planner.service.server import announce_sign_in, bound, ready_server
from eviction_planner.service.upstream import root_urls_in

_HOST = "127.0.0.1"


class Ended(NamedTuple):
    exit_code: int
    """Negative for a signal."""
    tally: Tally
    planner: Planner


@contextmanager
def proxied(command: Sequence[str], given: dict[str, Any], announce: Callable[[str], None]) -> Iterator[Ended]:
    """Runs the command to its end. `given` holds the keyword arguments of the planner, which stays open inside."""
    with bound(_HOST, 0) as listener:
        url = f"http://{_HOST}:{listener.getsockname()[1]}"
        settings, tally = Settings.load(**given), Tally()
        addresses = Addresses(url, root_urls_in(settings))
        recall_url = None if settings.mode == "shadow" else url + mcp.PATH
        launch = Launch(command[0], [*command[1:]], dict(os.environ), addresses, settings, recall_url)
        point_at_proxy(launch)
        given = given | {"review_url": url, "models": launch.model_tables()}
        with Planner(**given) as planner:
            app = create_app(planner, command=OneCommand(addresses, tally))
            server = ready_server(app, listener)
            if any(each.review for each in planner.profiles.all()):
                announce_sign_in(app, announce)
            # Off the main thread, where it would take the signals for its own.
            thread = threading.Thread(target=server.run, args=([listener],), name="evict-proxy")
            thread.start()
            try:
                exit_code = run_to_its_end([launch.program, *launch.arguments], launch.environment)
            finally:
                server.should_exit = True
                thread.join()
            planner.catch_up()
            yield Ended(exit_code, tally, planner)
