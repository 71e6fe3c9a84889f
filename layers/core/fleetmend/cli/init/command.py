"""The command: it asks, writes the files, and says what comes next. It calls no cluster and no AWS."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from fleetmend.cli import render
from fleetmend.cli.init import advice, folder
from fleetmend.cli.init.config_file import config_text
from fleetmend.cli.init.questions import interview
from fleetmend.cli.init.samconfig import parameters_of, samconfig_text
from fleetmend.core.errors import UsageError
from fleetmend.core.wording import listed


class InitAnswer(TypedDict):
    """What --json prints. `stack` and `region` are None for somebody without AWS."""

    status: str
    written: list[str]
    stack: str | None
    region: str | None
    clusters: list[str]
    notes: list[str]
    steps: list[advice.Step]


def write_files(args: Namespace, environ: Mapping[str, str]) -> InitAnswer:
    if args.config or args.state_file:
        raise UsageError(f"init writes {folder.CONFIG} in the current directory. It takes no --config or --state-file.")
    in_checkout = folder.is_checkout(Path())
    if not args.force:
        folder.refuse_to_overwrite(with_stack=in_checkout and not args.no_aws)

    deployment, clusters = interview(args, environ)
    files = {folder.CONFIG: config_text(deployment, clusters, in_checkout=in_checkout)}
    if deployment:
        if args.stack is None:
            folder.refuse_to_rename(deployment.stack)
        parameters = parameters_of(deployment, [cluster.system for cluster in clusters])
        files[folder.SAMCONFIG] = samconfig_text(deployment, parameters)
    answer = InitAnswer(
        status="done",
        written=[str(path) for path in files],
        stack=deployment.stack if deployment else None,
        region=deployment.region if deployment else None,
        clusters=[advice.whereabouts(cluster) for cluster in clusters],
        notes=advice.notes(deployment, clusters, environ),
        steps=advice.steps_for_a_stack(deployment, clusters) if deployment else advice.steps_without_aws(clusters),
    )
    folder.write_all(files, replace=args.force)
    return answer


def show(answer: InitAnswer) -> None:
    out = render.console()
    who = f"The stack {answer['stack']} in {answer['region']}" if answer["stack"] else "With no AWS stack, fleetmend"
    render.say(out, f"Wrote {listed(answer['written'])}.")
    render.say(out, f"{who} will look after:")
    for cluster in answer["clusters"]:
        render.say(out, f"- {cluster}", hang=2)
    if answer["notes"]:
        out.print()
        render.say(out, "Take note", style="bold yellow")
    for note in answer["notes"]:
        render.say(out, f"- {note}", hang=2)
    out.print()
    render.say(out, "Next steps", style="bold")
    for number, step in enumerate(answer["steps"], start=1):
        render.say(out, f"{number}. {step['text']}", hang=3)
        for line in "\n".join(step["commands"]).splitlines():
            out.print(render.plain(f"     {line}"), soft_wrap=True)
