"""Real Helm, on the chart with its sample values."""

import json

import yaml

from lab import ROOT
from lab.aws.built import run
from lab.programs import program

CHART = ROOT / "samplecfg/helm/fleetmend"
SAMPLE = ROOT / "samplecfg/helm/my-values.yaml"


class Helm:
    def __init__(self, directory, kubeconfig=None):
        self._directory = directory
        folders = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(directory))
        self._env = folders | {"KUBECONFIG": kubeconfig or str(directory / "no-kubeconfig")}

    def __call__(self, *arguments, **values):
        """`values` are laid over the sample's."""
        (self._directory / "values.json").write_text(json.dumps(values))
        files = ["--values", SAMPLE, "--values", "values.json"]
        return run(program("helm"), *arguments, CHART, *files, cwd=self._directory, **self._env)

    def render(self, **values):
        """The manifests, by their kind."""
        manifests = yaml.safe_load_all(self("template", "fleetmend", **values))
        return {manifest["kind"]: manifest for manifest in manifests}
