"""Ctrl-C and SIGTERM as a request to stop, which training answers between batches."""

import signal
import threading
from pathlib import Path
from typing import Any, Self

from rgm.distributed.communicator import Communicator
from rgm.errors import RgmError

# SIGBREAK is Ctrl-Break on Windows, where no other process can send SIGTERM.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGBREAK")]


class Interrupted(RgmError):
    """A signal, such as Ctrl-C, stopped training. The run was saved first, if it has a `save_dir`.

    Args:
        number: The signal's number, which is kept as the attribute `signal`.
        saved: The checkpoint to resume from, or None if nothing was saved.
    """

    def __init__(self, number: int, saved: Path | None) -> None:
        outcome = f"Add --resume to continue from {saved}." if saved else "Nothing was saved."
        super().__init__(f"Stopped by {signal.Signals(number).name}. {outcome}")
        self.signal = number


class StopRequested(Exception):
    """Raised between batches after a signal. The training loop catches it, and saves the run."""


class Interrupts:
    """A context that defers `STOP_SIGNALS` until `check` is called. A second Ctrl-C stops at once.

    On several ranks it defers SIGUSR1 too, which is the only one that Open MPI's launcher passes on without killing.
    Outside the main thread it installs no handlers, since Python allows none there.
    """

    def __init__(self, ranks: Communicator) -> None:
        self.received = 0  # by any rank
        self._own_signal = 0
        self._ranks = ranks
        self._old_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [*STOP_SIGNALS]
            if self._ranks.size > 1 and hasattr(signal, "SIGUSR1"):
                numbers.append(signal.SIGUSR1)
            self._old_handlers = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: object) -> None:
        if self._own_signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._own_signal = number

    def check(self, *_: object) -> None:
        """Raise `StopRequested` on all ranks if any has had a signal. It is a collective."""
        self.received = int(max(self._ranks.all_gather_numbers(self._own_signal)[0]))
        if self.received:
            raise StopRequested
