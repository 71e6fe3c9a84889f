"""Sends the news of local runs to the config's webhook, from a thread of its own, so that no fix waits for it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import Full, Queue
from typing import Self

from pydantic import SecretStr

from fleetmend.app.notifications import WEBHOOK_TIMEOUT, Notifier
from fleetmend.cli.place import Place
from fleetmend.core.errors import explain
from fleetmend.core.model import SEVERITY
from fleetmend.core.public import PublicReport
from fleetmend.core.state import Store

MOST_WAITING = 1000
LAST_CALL = 2 * WEBHOOK_TIMEOUT
"""Seconds that a command waits, at its end, for what has not been sent yet."""


class Messenger:
    """`on_failure` hears why some news was not sent."""

    def __init__(
        self, place: Place, on_failure: Callable[[str], None], *, open_store: Callable[[], Store] | None = None
    ) -> None:
        self._open_store = open_store
        self._place = place
        self._on_failure = on_failure
        self._waiting: Queue[Callable[[], object] | None] = Queue(MOST_WAITING)
        self._thread = threading.Thread(target=self._deliver, name="webhook", daemon=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.close(LAST_CALL)

    def start(self) -> None:
        self._thread.start()

    def tell(
        self, report: PublicReport, webhook: SecretStr, *, ended: bool, swept: bool, had_earlier_passes: bool = False
    ) -> None:
        """Each fix has its own news, as it does in a stack."""
        for fix in dict.fromkeys(result["fix"] for result in report["results"]):
            notify, part = self._notifier(fix, webhook).notify, _part_of(report, fix)
            self._send_later(partial(notify, part, ended=ended, swept=swept, had_earlier_passes=had_earlier_passes))

    def announce(self, headline: str, text: str, webhook: SecretStr) -> None:
        self._send_later(partial(self._notifier("", webhook).tell, headline, text))

    def _notifier(self, fix: str, webhook: SecretStr) -> Notifier:
        return Notifier(
            fix,
            replace(self._place.settings, topic=""),
            self._on_failure,
            webhook=webhook,
            flags=self._place.flags_elsewhere,
            open_store=self._open_store,
        )

    def _send_later(self, send: Callable[[], object]) -> None:
        try:
            self._waiting.put_nowait(send)
        except Full:
            self._on_failure(f"the webhook is too slow: {MOST_WAITING} reports wait for it")

    def close(self, seconds: float) -> None:
        with suppress(Full):
            self._waiting.put_nowait(None)
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._on_failure("the webhook did not answer in time")

    def _deliver(self) -> None:
        for notify in iter(self._waiting.get, None):
            try:
                notify()
            except Exception as error:  # The next news must still go out.
                self._on_failure(explain(error))


def _part_of(report: PublicReport, fix: str) -> PublicReport:
    results = [result for result in report["results"] if result["fix"] == fix]
    return {**report, "results": results, "status": max((result["status"] for result in results), key=SEVERITY.index)}
