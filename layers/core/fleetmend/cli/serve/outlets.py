"""Where `serve` says what happened: the log, the metrics and the webhook."""

import logging
import threading
import time
from collections.abc import Callable

from pydantic import SecretStr

from fleetmend.cli.messenger import Messenger
from fleetmend.cli.place import Place
from fleetmend.cli.serve.log import Line, Log
from fleetmend.cli.serve.metrics import Metrics
from fleetmend.core.model import Mode, Report
from fleetmend.core.state import Store
from fleetmend.core.work import Key


class Outlets:
    """Any thread may use it."""

    def __init__(self, place: Place, mode: Mode, open_store: Callable[[], Store]) -> None:
        self.log = Log(place.flags_elsewhere)
        self.metrics = Metrics(mode)
        self.messenger = Messenger(place, on_failure=self._not_sent, open_store=open_store)
        self.webhook: SecretStr | None = None
        """Of the last config that could be read, so that people hear of one that cannot."""
        self._keys: set[Key] = set()
        self._lock = threading.Lock()

    def report(self, key: Key, report: Report, *, ended: bool, swept: bool, had_earlier_passes: bool = False) -> None:
        with self._lock:
            self._keys |= {key, key._replace(subject="")}
        for result in report.results:
            self.log.result(key, result.repeats or report.run, result.public(), ended=ended)
        self.tell(report, ended=ended, swept=swept, had_earlier_passes=had_earlier_passes)

    def tell(self, report: Report, *, ended: bool, swept: bool, had_earlier_passes: bool = False) -> None:
        if webhook := self.webhook:
            public = report.public()
            self.messenger.tell(public, webhook, ended=ended, swept=swept, had_earlier_passes=had_earlier_passes)

    def announce(self, headline: str, text: str) -> None:
        """News that belongs to no run."""
        self.log.state("announcement", [Line(logging.WARNING, " ".join(text.splitlines()))])
        if webhook := self.webhook:
            self.messenger.announce(headline, text, webhook)

    def keep_only(self, is_wanted: Callable[[Key], bool]) -> None:
        """Forgets the clusters that the config no longer has, and the work that has ended."""
        with self._lock:
            for key in [key for key in self._keys if not is_wanted(key)]:
                self._keys.remove(key)
                self.log.forget(key)
                if not key.subject:
                    self.metrics.forget(key.fix, key.cluster)

    def _not_sent(self, why: str) -> None:
        """It is said once an hour, since unsent news is tried again with each sweep."""
        self.metrics.unsent.inc()
        hour = int(time.time() // 3600)
        self.log.state("webhook", [Line(logging.ERROR, f"a notification was not sent: {why}", f"{hour} {why}")])
