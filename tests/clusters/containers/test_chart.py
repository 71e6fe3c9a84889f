"""What real Helm makes of the chart."""

import re

import pytest
import yaml

from fleetmend.core.config_source import read_config
from lab import LabError
from tests.clusters.containers.helm import CHART, Helm
from tests.clusters.containers.image import stages

pytestmark = pytest.mark.no_cluster

ONLY_NOMAD = {"config": {"consul": [], "nomad": [{"address": "nomad.internal"}]}, "consulToken": {"secret": ""}}


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


def pod_of(rendered):
    return rendered["StatefulSet"]["spec"]["template"]["spec"]


def test_it_passes_a_strict_lint(helm):
    assert "0 chart(s) failed" in helm("lint", "--strict")


def test_by_default_it_only_plans(helm):
    assert "--mode=plan" in pod_of(helm.render())["containers"][0]["args"]


def test_the_chart_adds_nothing_to_the_users_config():
    assert yaml.safe_load((CHART / "values.yaml").read_text())["config"] == {}


def test_the_sample_asks_no_aws_account(helm):
    assert read_config(helm.render()["ConfigMap"]["data"]["fleetmend.yaml"], {}).accounts == ()


def test_its_root_is_read_only(helm):
    assert pod_of(helm.render())["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is True


def test_it_runs_as_the_user_that_the_image_adds(helm):
    instructions = "\n".join(map(" ".join, stages()[-1]))
    uid = pod_of(helm.render())["securityContext"]["runAsUser"]
    assert f"RUN useradd --uid {uid} " in instructions
    assert f"USER {uid}:" in instructions


def test_without_in_cluster_it_has_no_right_and_no_token(helm):
    rendered = helm.render(**ONLY_NOMAD)
    assert rendered.keys() == {"ConfigMap", "Service", "ServiceAccount", "StatefulSet"}
    assert pod_of(rendered)["automountServiceAccountToken"] is False


def test_without_a_token_it_needs_no_secret(helm):
    pod = pod_of(helm.render(**ONLY_NOMAD))
    assert [volume for volume in pod["volumes"] if "secret" in volume] == []
    assert [variable for variable in pod["containers"][0]["env"] if "valueFrom" in variable] == []


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": ""}, "image is required"),
        ({"mode": "aply"}, "/mode"),
        ({"replicas": 2}, "'replicas' not allowed"),
        ({"config": {"consul": []}}, "config names no cluster"),
        ({"consulToken": {"secret": ""}}, "consulToken.secret must name a Secret"),
        ({"webhook": {"secret": "slack"}}, "webhook.secret is set, but config does not use it"),
        ({"config": {"notify": {"webhook": "env:WEBHOOK_URL"}}}, "webhook.secret must name a Secret"),
    ],
)
def test_bad_values_are_refused_with_their_cause(helm, values, cause):
    with pytest.raises(LabError, match=re.escape(cause)):
        helm.render(**values)
