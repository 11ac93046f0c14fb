"""Ctrl-C and SIGTERM as a request to stop, which training answers between batches."""

from __future__ import annotations

import signal
import threading
from pathlib import Path
from typing import Any, Self

from rgm.distributed.communicator import SINGLE_PROCESS, Communicator
from rgm.errors import RgmError


class Interrupted(RgmError):
    """A signal ended the run, after it had saved what it could."""

    def __init__(self, number: int, saved: Path | None) -> None:
        outcome = f"Add --resume to continue from {saved}." if saved else "Nothing was saved."
        super().__init__(f"Stopped by {signal.Signals(number).name}. {outcome}")
        self.signal = number


class StopRequested(Exception):
    """Leaves a pass, for whoever can save the run."""


class Interrupts:
    """A second Ctrl-C stops at once. Only the main thread can hear signals."""

    def __init__(self, ranks: Communicator = SINGLE_PROCESS) -> None:
        self.received = 0  # by any rank
        self._heard = 0
        self._ranks = ranks
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._hear) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _hear(self, number: int, _: object) -> None:
        if self._heard == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._heard = number

    def check(self, *_: object) -> None:
        """A signal to any rank stops all, at the same batch."""
        self.received = int(max(self._ranks.all_gather_numbers(self._heard)[0]))
        if self.received:
            raise StopRequested
