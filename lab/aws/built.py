"""The output of `sam build`, and its handlers run as Lambda runs them: in a new process, with only the layer."""

import json
import os
import shutil
import subprocess

from lab import ROOT, LabError
from lab.programs import program

_RUN = """
import json, resource, sys, time, types
started = time.perf_counter()
import app
imported = time.perf_counter()
modules = list(sys.modules)

import urllib3.connectionpool as pools
calls, send = [], pools.HTTPConnectionPool.urlopen
pools.HTTPConnectionPool.urlopen = lambda *a, **k: calls.append(1) or send(*a, **k)
import ssl
received, receive = [], ssl.SSLSocket.recv_into
ssl.SSLSocket.recv_into = lambda *a, **k: received.append(size := receive(*a, **k)) or size
event, lifetime = json.loads(sys.argv[1])
end = time.time() + lifetime
context = types.SimpleNamespace(aws_request_id="1", get_remaining_time_in_millis=lambda: (end - time.time()) * 1000)
began = time.perf_counter()
reply = None if event is None else app.handler(event, context)
seconds = time.perf_counter() - began
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"reply": reply, "import": imported - started, "seconds": seconds, "calls": len(calls),
                  "megabytes": int(peak.split()[1]) / 1024, "modules": modules, "tls_bytes": sum(received)}))
"""


def run(*command, cwd, **env):
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise LabError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-3000:]}")
    return done.stdout


def copy_of_source(directory):
    return shutil.copytree(ROOT, directory / "fleetmend", ignore=shutil.ignore_patterns(".*", "__pycache__"))


def _sam_build(folder, *options):
    sam = program("sam")
    run(sam, "build", *options, cwd=folder, SAM_CLI_TELEMETRY="0", PATH=f"{sam.parent}:{os.environ['PATH']}")


class Built:
    def __init__(self, source):
        _sam_build(source)
        self._python, self._output = program("sam").parent / "python", source / ".aws-sam/build"
        self.layer = self._output / "Layer/python"

    def add_stack(self, folder):
        """Builds another stack's functions, which then run on this one's layer."""
        _sam_build(folder, "--build-dir", self._output.with_name("other"))
        shutil.copytree(self._output.with_name("other"), self._output, dirs_exist_ok=True)

    def invoke(self, stack, fix, event=None, lifetime=None):
        """The reply and what it cost. With no event, the handler is only imported. The layer stays read-only."""
        function = stack.functions[fix]
        argument = json.dumps([event, lifetime or function["Timeout"]])
        env = stack.environment(fix) | {"PYTHONPATH": str(self.layer)}
        out = run(self._python, "-S", "-B", "-c", _RUN, argument, cwd=self._output / function["Logical"], **env)
        return json.loads(out.splitlines()[-1])

    def compile_standard_library(self):
        """The lab's Python comes without its bytecode, which would add the same long time to every import."""
        code = "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2, workers=0)"
        run(self._python, "-c", code, cwd=self.layer)

    def import_time(self, statement):
        """Seconds that a new process takes for this import from the layer."""
        code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(run(self._python, "-S", "-B", "-c", code, cwd=self.layer))
