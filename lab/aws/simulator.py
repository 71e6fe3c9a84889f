"""IAM's policy simulator, which moto lacks, for the roles of a stack in the lab."""

from fnmatch import fnmatchcase
from urllib.parse import parse_qsl

from lab.aws import iam
from lab.aws.cloud import AwsError, xml

EVERYTHING_ALLOWED = {"Effect": "Allow", "Action": "*", "Resource": "*"}
_SEVERITY = ("allowed", "implicitDeny", "explicitDeny")


def all_but(action, resource="*"):
    """The statements of a boundary, or of an organization's policies, that deny one thing."""
    return [EVERYTHING_ALLOWED, {"Effect": "Deny", "Action": action, "Resource": resource}]


def decide(statements, action, resource, keys):
    def applies(statement):
        is_named = any(fnmatchcase(action, pattern) for pattern in iam.listed(statement["Action"]))
        return is_named and iam.allows(statement | {"Effect": "Allow", "Action": action}, action, resource, keys)

    effects = {statement["Effect"] for statement in statements if applies(statement)}
    if "Deny" in effects:
        return "explicitDeny"
    return "allowed" if effects else "implicitDeny"


def _of_one_action(results):
    """As IAM answers: the worst decision under a template of an ARN, and inside it those for each named resource."""
    worst = max(results, key=lambda result: _SEVERITY.index(result["EvalDecision"]))
    inside = [
        {"EvalResourceDecision": result["EvalDecision"]}
        | {key: result[key] for key in result.keys() & {"EvalResourceName", "PermissionsBoundaryDecisionDetail"}}
        for result in results
        if result["EvalResourceName"] != "*"
    ]
    name = "arn:${Partition}:service:${Region}:${Account}:${ResourceType}/${ResourcePath}"
    return worst | {"EvalResourceName": name, "ResourceSpecificResults": inside}


class Simulator:
    def __init__(self, stack):
        self._template = stack.template
        self.boundary = None
        self.organization = None
        """Statements, or None if there is no such policy."""
        self.withdrawn = set()
        """Each role and action that somebody has taken out of the role's own policies."""
        self.asked = []
        """Each role, action and resource that was simulated."""
        stack.cloud.stand_ins["iam:SimulatePrincipalPolicy"] = self._answer

    def result(self, role, action, resource, keys):
        own = [statement for found in self._template.policies(role).values() for statement in found]
        decisions = ["implicitDeny" if (role, action) in self.withdrawn else decide(own, action, resource, keys)]
        details = {}
        for statements, detail, field in (
            (self.boundary, "PermissionsBoundaryDecisionDetail", "AllowedByPermissionsBoundary"),
            (self.organization, "OrganizationsDecisionDetail", "AllowedByOrganizations"),
        ):
            if statements is not None:
                decisions.append(decide(statements, action, resource, keys))
                details[detail] = {field: "true" if decisions[-1] == "allowed" else "false"}
        worst = max(decisions, key=_SEVERITY.index)
        return {"EvalActionName": action, "EvalResourceName": resource, "EvalDecision": worst, **details}

    def _answer(self, body, path):
        given = dict(parse_qsl(body.decode()))

        def members(name):
            return [value for key, value in given.items() if key.startswith(f"{name}.member.")]

        roles = {self._template.arn(role): role for role in self._template.of_type("AWS::IAM::Role")}
        if not (role := roles.get(given["PolicySourceArn"])):
            raise AwsError("NoSuchEntity", f"There is no role {given['PolicySourceArn']}")
        keys = {
            name: given[key.replace("ContextKeyName", "ContextKeyValues.member.1")]
            for key, name in given.items()
            if key.endswith(".ContextKeyName")
        }
        asked = [(role, action, resource) for action in members("ActionNames") for resource in members("ResourceArns")]
        self.asked += asked
        results = [
            _of_one_action([self.result(role, action, resource, keys) for resource in members("ResourceArns")])
            for action in members("ActionNames")
        ]
        answer = {"EvaluationResults": results, "IsTruncated": "false"}
        return xml({"SimulatePrincipalPolicyResponse": {"SimulatePrincipalPolicyResult": answer}}), {}
