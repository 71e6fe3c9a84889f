"""Doctor's page, as somebody reads it at 80 columns."""

import io

from rich.console import Console

from fleetmend.app.doctor import row, summary
from fleetmend.cli.doctor import page
from fleetmend.core.checks import Finding

OK = Finding("ok")
DOWN = Finding("failed", "connection refused", "check the address")


def shown(*rows):
    out = Console(file=io.StringIO(), width=80)
    page.checks(summary(rows), out)
    return out.file.getvalue()


def by(function, check):
    return check | {"subject": f"{function}: {check['subject']}", "function": function}


def test_failures_lead_then_warnings_and_what_is_right_is_summed_up():
    text = shown(
        row("consul a", "reachable", Finding("ok", "the leader is 10.0.0.1")),
        row("consul a", "version", Finding("ok", "1.20.1")),
        row("consul a", "TLS", Finding("warning", "plain HTTP", "use https")),
        row("consul b", "reachable", DOWN),
    )
    assert text.splitlines() == [
        "FAILED consul b: reachable",
        "  connection refused",
        "  Next: check the address",
        "",
        "WARNING consul a: TLS",
        "  plain HTTP",
        "  Next: use https",
        "",
        "What is right:",
        "  consul a: reachable, version (1.20.1)",
        "",
        "Found 1 problem and 1 warning; 2 checks passed. --json lists every check.",
    ]


def test_a_cause_that_several_functions_report_is_shown_once():
    text = shown(*(by(name, row("consul a", "reachable", DOWN)) for name in ("one", "two", "three")))
    assert text.count("connection refused") == 1
    assert "Seen by one, two and three." in text
    assert "Found 1 problem;" in text


def test_fixes_that_are_left_out_for_one_reason_share_a_warning():
    text = shown(*(row(name, "left out", Finding("warning", "it needs AWS", "set AWS_REGION")) for name in "abc"))
    assert text.startswith("WARNING a, b and c: left out\n")
    assert text.count("set AWS_REGION") == 1


def test_causes_with_one_remedy_are_each_shown_and_the_remedy_once():
    text = shown(*(row(f"consul {name}", "reachable", DOWN._replace(detail=f"{name} is silent")) for name in "ab"))
    assert "a is silent" in text
    assert "b is silent" in text
    assert text.count("check the address") == 1


def test_many_causes_with_one_remedy_are_cut_short():
    text = shown(*(row("table", "store", DOWN._replace(detail=f"role {number}")) for number in range(8)))
    assert text.count("FAILED") == page.MOST_CAUSES
    assert "And 3 more with the same remedy" in text


def test_only_a_command_may_be_wider_than_the_page_and_it_has_a_line_to_itself():
    command = "aws lambda add-permission --function-name fleetmend-host-drain --action lambda:InvokeFunction"
    lines = shown(row("rule", "to a", Finding("failed", "word " * 40, f"run: {command}"))).splitlines()
    assert [line.strip() for line in lines if len(line) > 80] == [command]


def test_a_cluster_cannot_steer_the_terminal():
    evil = "\x1b[2J[bold]"
    text = shown(row(evil, evil, Finding("failed", evil, f"run: {evil}")), row(evil, evil, Finding("ok", evil)))
    assert "\x1b" not in text
    assert text.count("[bold]") == 7


def test_a_hop_that_was_taken_twice_shows_its_longer_time():
    text = shown(*(row("wait in queue", "of a", OK, seconds=seconds) for seconds in (0.5, 1.25)))
    assert "  wait in queue\n    of a 1.25\n" in text
