"""Running the command as if we were not there: it has the terminal, every open file and the signals."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

_FROM_KEYS = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_WAIT_SECONDS = 0.1


def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Its exit code, or minus the number of the signal that ended it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYS and _is_in_the_foreground()):  # else it has its own
            child.send_signal(number)

    with ExitStack() as handlers:
        for each in signal.Signals:
            if each.name in _PASSED_ON and signal.getsignal(each) is not signal.SIG_IGN:  # as under nohup
                handlers.callback(signal.signal, each, signal.signal(each, pass_on))
        child = subprocess.Popen(command, env=environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        while child.returncode is None:
            # A signal that reaches another thread would not end a wait with no limit, and so not be passed on.
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=_WAIT_SECONDS)
        return child.returncode


def _is_in_the_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
