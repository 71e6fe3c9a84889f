"""The command's own flags. The shared --region answers the first question, and --stack names the stack."""

from argparse import ArgumentParser


def add_flags(init: ArgumentParser) -> None:
    init.add_argument(
        "--clusters",
        metavar="LIST",
        help="such as 'consul nomad=https://nomad.internal:4646 etcd'; default: those that the variables name",
    )
    init.add_argument("--network", metavar="IDS", help="private subnets and security groups for the functions")
    init.add_argument("--boundary", metavar="ARN", help="a permissions boundary for the stack's roles")
    init.add_argument("--email", metavar="ADDRESS", help="where notifications and alarms go")
    init.add_argument("--no-aws", action="store_true", help="write only a config, for the command and for serve")
    init.add_argument("--role-path", metavar="PATH", help="the IAM path of the stack's roles; default: /")
    init.add_argument("--existing-table", metavar="NAME", help="the table that an earlier stack left behind")
    init.add_argument("--yes", action="store_true", help="ask nothing: take the default where there is no flag")
    init.add_argument("--force", action="store_true", help="replace the files if they exist")
