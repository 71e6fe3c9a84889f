"""Tells people what a run began, did, found, refused or failed at: by SNS, a webhook and an EventBridge event."""

import html
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import SecretStr

from fleetmend.app import letter
from fleetmend.app.commands import flags_of_stack
from fleetmend.app.news import Announced, Kind, news_in
from fleetmend.app.prose import wrapped
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import FleetmendError, RemoteError, StoreError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.model import Json
from fleetmend.core.public import PublicReport, PublicResult
from fleetmend.core.settings import Settings
from fleetmend.core.state import Store
from fleetmend.core.wording import counted
from fleetmend.store import store_for
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import References

WEBHOOK_TIMEOUT = 5


class Delivery(NamedTuple):
    """How one channel took one notification."""

    channel: str
    seconds: float
    failure: FleetmendError | None


class Notifier:
    """Sends one fix's news through every channel. `on_failure` hears why one did not take it."""

    def __init__(
        self,
        fix: str,
        settings: Settings,
        on_failure: Callable[[str], None],
        *,
        webhook: SecretStr | None = None,
        flags: str | None = None,
        open_store: Callable[[], Store] | None = None,
    ) -> None:
        """The stack's own webhook comes before the config's `webhook`. Without `flags`, commands name the stack."""
        self._fix = fix
        self._settings = settings
        self._on_failure = on_failure
        self._webhook = SecretStr(settings.webhook) if settings.webhook and settings.topic else webhook
        self._name = settings.stack or "fleetmend"
        self._flags = flags_of_stack(settings) if flags is None else flags
        self._aws = Aws()
        self._open_store = open_store or (lambda: store_for(settings, self._aws.client))
        self.deliveries: list[Delivery] = []
        """Of the last notification."""

    def notify(self, report: PublicReport, *, ended: bool, swept: bool, had_earlier_passes: bool) -> None:
        """`swept` says that the run looked at its clusters whole."""
        if not self._settings.topic and not self._webhook:
            return
        try:
            store = self._open_store()
        except StoreError:  # A state file that cannot be opened is news too.
            if news := news_in(report, ended=ended):
                self._send(report, news, is_on_record=False)
            return
        if ended and had_earlier_passes:
            with suppress(StoreError):  # A broken store is news too, and must not stop it.
                report = Journal(store).whole(report)
        news = news_in(report, ended=ended)
        announced = Announced(store, self._fix)
        clean = [result["cluster"] for result in report["results"] if swept and result["status"] == "done"]
        fresh = {key: news[key] for key in announced.claim(news, clean)}
        if not fresh:
            return
        if self._send(report, fresh, is_on_record=_is_on_record(report, store)):
            announced.confirm(fresh)
        else:
            announced.give_back(fresh)

    def _send(self, report: PublicReport, news: Mapping[str, Kind], *, is_on_record: bool) -> bool:
        """True if any channel took it."""
        lines = letter.about_a_run(self._fix, report, self._flags, fresh=news.keys(), is_on_record=is_on_record)
        return self._deliver(f"{self._name} {self._fix}: {_headline(report, list(news.values()))}", lines, report)

    def tell(self, headline: str, text: str) -> bool:
        """News of the installation, and not of a run. True if any channel took it."""
        return self._deliver(f"{self._name}: {headline}", letter.paragraphs(text, self._flags), report=None)

    def _deliver(self, subject: str, lines: Sequence[str], report: PublicReport | None) -> bool:
        subject, body = subject[:100], "\n".join([*wrapped(letter.sender(self._settings)), "", *lines])
        channels: dict[str, Callable[[], None]] = {}
        if self._settings.topic:
            channels["topic"] = lambda: self._publish(subject, body)
        if self._settings.topic and report:
            channels["event"] = lambda: self._put_event(report)
        if self._webhook:
            channels["webhook"] = lambda: _post(self._webhook_url(), f"{subject}\n{body}")
        self.deliveries = []
        for channel, send in channels.items():
            began, failure = time.monotonic(), None
            try:
                send()
            except FleetmendError as error:
                failure = error
                self._on_failure(str(error))
            self.deliveries.append(Delivery(channel=channel, seconds=time.monotonic() - began, failure=failure))
        return any(delivery.failure is None for delivery in self.deliveries)

    def _publish(self, subject: str, body: str) -> None:
        self._aws.call("sns", "publish", TopicArn=self._settings.topic, Subject=subject, Message=body)

    def _put_event(self, report: PublicReport) -> None:
        detail = {
            "run": report["run"],
            "mode": report["mode"],
            "status": report["status"],
            "fix": self._fix,
            "results": [_for_event(result) for result in report["results"][:200]],
            "stack": self._settings.stack or None,
        }
        entry = {"Source": "fleetmend", "DetailType": "fleetmend Run", "Detail": json.dumps(detail)}
        if self._aws.call("events", "put_events", Entries=[entry]).get("FailedEntryCount"):
            raise RemoteError("EventBridge did not take the event")

    def _webhook_url(self) -> str:
        return webhook_url(References(self._aws, self._settings), self._webhook)


def webhook_url(references: ReferenceReader, webhook: SecretStr | None) -> str:
    """Empty if there is no webhook."""
    url = references.secret(webhook, "webhook")
    if url and not url.lower().startswith(("http://", "https://")):
        raise UsageError("webhook: expected a URL that begins with https:// or http://, or a reference to one")
    return url


def _is_on_record(report: PublicReport, store: Store) -> bool:
    """A run that only repeats the last one is not, nor is one that could not begin."""
    with suppress(StoreError):
        return Journal(store).has(report["run"])
    return True


def _for_event(result: PublicResult) -> Json:
    brief: Json = {"cluster": result["cluster"], "status": result["status"], "totals": result["totals"]}
    if "work" in result:
        brief["work"] = result["work"]
    return brief


def _headline(report: PublicReport, kinds: Sequence[Kind]) -> str:
    if "planned" in kinds and report["status"] != "failed":
        return f"would make {counted(kinds.count('planned'), 'change')}"
    if "cancelled" in kinds and report["status"] != "failed":
        return "cancelled"
    if "started" in kinds and report["status"] in ("done", "waiting"):
        return "started"
    return report["status"]


def _post(url: str, text: str) -> None:
    """The URL is the secret, so no error may quote it. Slack reads `<!channel>` and links unless they are escaped."""
    import requests  # The functions for etcd and Salt have no other use for it.

    from fleetmend.systems import http

    try:
        # The library logs each retry with the URL's path.
        with http.session(http.tls(None, None, verify=True, what="webhook"), retries=False) as session:
            status = session.post(
                url, json={"text": html.escape(text, quote=False), "mrkdwn": False}, timeout=WEBHOOK_TIMEOUT
            ).status_code
    except (requests.RequestException, ValueError) as error:
        raise RemoteError(f"the webhook: {type(error).__name__}") from None
    if status >= 300:
        raise RemoteError(f"the webhook: HTTP {status}")
