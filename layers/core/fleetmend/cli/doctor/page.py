"""What doctor found, as a page of text."""

from rich.console import Console

from fleetmend.app.commands import commands_in
from fleetmend.app.doctor import DoctorAnswer
from fleetmend.cli.render import plain, state, table


def checks(answer: DoctorAnswer, out: Console) -> None:
    rows = []
    for check in answer["checks"]:
        remedy = f" → {check['remedy']}" if check["remedy"] else ""
        rows.append((state(check["status"]), check["subject"], check["check"], check["detail"] + remedy))
    out.print(table(("status", "of", "check", "detail"), rows))
    if commands := dict.fromkeys(found for check in answer["checks"] for found in commands_in(check["remedy"])):
        out.print("The commands above, unbroken:")
        for command in commands:
            out.print(plain(f"  {command}"), soft_wrap=True)
    out.print(f"{sum(check['status'] == 'failed' for check in answer['checks'])} of {len(rows)} checks failed")
