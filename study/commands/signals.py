"""Turns SIGINT and SIGTERM into an exception, so that a command cleans up before it ends."""

import os
import signal
import sys
import threading
from typing import NoReturn

_RETRY_SECONDS = 0.05


class Interrupted(BaseException):
    """The program has received a signal to stop.

    This is neither a KeyboardInterrupt nor a SystemExit, since libraries catch those and change
    the exit status.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def raise_on_signals() -> None:
    """Make SIGINT and SIGTERM raise `Interrupted` in the main thread."""
    sys.unraisablehook = _resend_lost_signal
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise Interrupted(number)


def _resend_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Send a signal again if it arrived inside a finaliser, where Python drops exceptions."""
    if isinstance(lost.exc_value, Interrupted):
        arguments = os.getpid(), lost.exc_value.signal_number
        threading.Timer(_RETRY_SECONDS, os.kill, arguments).start()
    else:
        sys.__unraisablehook__(lost)
