"""Takes out one guard at a time, and expects its test to fail. The source on disk is never changed."""

import gc
import os
import sys
import tempfile
from importlib import import_module
from importlib.machinery import SourceFileLoader

import pytest

from lab import ROOT

PACKAGE = ROOT / "layers/core/fleetmend"
ENGINE, SIMULATION = "test_engine.py -k ", "test_simulation.py -k "
VERDICT, ZOMBIES = "test_witness.py -k test_verdict", "test_consul_zombies.py -k "
_LIBRARIES = """aws_lambda_powertools.utilities.batch aws_lambda_powertools.utilities.parameters boto3 consul.std
    hypothesis moto.acm.models moto.ec2.models moto.server moto.sns.models moto.sqs.models nomad psutil pydantic.main
    rich.table samtranslator.translator.translator trustme"""

# guard: (file, text, what replaces it, the test)
MUTANTS = {
    "1: the provider's word": (
        "core/witness.py",
        'if instance and instance.state != "terminated":',
        "if False:",
        VERDICT,
    ),
    "1: the cluster's word": ("core/witness.py", "    if node.alive:", "    if False:", "test_witness.py -k alive"),
    "1: no leader, no answers": (
        "fixes/nomad_clients.py",
        "if not self.nomad.leader():",
        "if False:",
        SIMULATION + "leader",
    ),
    "2: proof needs a termination": (
        "core/witness.py",
        "if binding.terminated is None:",
        "if False:",
        SIMULATION + "nothing_alive",
    ),
    "2: a node that moved": ("core/witness.py", "if heir and holder.id", "if False and holder.id", VERDICT),
    "2: an address with two holders": (
        "core/ledger.py",
        "holders[node.address]) == 1",
        "holders[node.address]) >= 1",
        "test_witness.py -k holders",
    ),
    "3: a configured subnet": (
        "core/witness.py",
        "if not any(subnet.holds(node.address) for",
        "if not any(True for",
        "test_witness.py -k subnet",
    ),
    "3: an older instance": ("core/witness.py", "if holder.since <= died:", "if False:", VERDICT),
    "3: an older interface": ("core/witness.py", "if interface.since <= died:", "if False:", VERDICT),
    "3: the listing explains the live": ("core/witness.py", "if not doubt:", "if True:", VERDICT),
    "3: the grace time": (
        "core/witness.py",
        'if survey.now - died < grace:\n        return Verdict("keep", f"{node',
        'if False:\n        return Verdict("keep", f"{node',
        VERDICT,
    ),
    "4: the cap": ("core/engine.py", "self._guard_cap(actions, plan, cap)", "pass", ENGINE + "cap"),
    "4: across invocations": ("core/guards.py", "        if weak:", "        if False:", ENGINE + "cap"),
    "4: only what was reviewed": ("core/engine.py", "if action.key in keys]", "]", ENGINE + "approval"),
    "5: a leader": ("core/guards.py", " or not quorum.leader:", ":", ENGINE + "voter"),
    "5: a healthy majority now": ("core/guards.py", "if healthy <= voters // 2:", "if False:", ENGINE + "voter"),
    "5: a healthy majority after": (
        "core/guards.py",
        "if sum(staying) <= size // 2:",
        "if False:",
        SIMULATION + "nothing_alive",
    ),
    "5: a restart keeps its seat": ("core/guards.py", "voters if action.returns else ", "", ENGINE + "restart"),
    "5: one voter at a time": ("core/engine.py", "elif self.applying and voters[1:]:", "elif False:", ENGINE + "voter"),
    "6: the lease": (
        "core/engine.py",
        "if not self.applying or leases.enter",
        "if True or leases.enter",
        ENGINE + "lease",
    ),
    "6: a drain takes the raft lease": (
        "core/engine.py",
        "if self.fix.lease != self.fix.raft_lease and",
        "if False and",
        ENGINE + "lease",
    ),
    "6: no step outlives its lease": (
        "core/engine.py",
        "self.engine.deadline - RESERVE",
        "self.engine.deadline + 999",
        ENGINE + "lease",
    ),
    "7: plan mode": (
        "core/engine.py",
        "if not self.applying or not self._store",
        "if not self._store",
        ENGINE + "plan",
    ),
    "7: the pause": ("core/engine.py", "reason = Pause(self.store).reason()", "reason = None", ENGINE + "pause"),
    "7: fleetmend=ignore": ("core/witness.py", "if binding.marked or binding.tagged:", "if False:", VERDICT),
    "8: evidence first": ("core/engine.py", "self.entry.intend(batch)", "pass", ENGINE + "copy"),
    "last look: a Nomad client": (
        "fixes/nomad_clients.py",
        "    now = nomad.node(node)",
        "    now = judged",
        SIMULATION + "purged",
    ),
    "last look: a refuted leave": (
        "systems/gossip.py",
        'left := dead(members, "left")',
        "left := list(wanted)",
        SIMULATION + "pruned",
    ),
    "last look: a check's index": (
        "systems/deregister.py",
        "operations += map(delete_check, _own(item))",
        "pass",
        ZOMBIES + "False-recovery",
    ),
    "last look: an agent": (
        "systems/deregister.py",
        "if not all(_unchanged(",
        "if False and all(_unchanged(",
        ZOMBIES + "True-recovery",
    ),
    "no redirects": ("systems/http.py", "made = _Session()", "made = requests.Session()", "test_http.py -k 301"),
}


def _run(file, old, new, test, log):
    def mutated(loader, name):
        source = loader.get_data(loader.path).decode()
        return compile(source.replace(old, new), loader.path, "exec")

    usual = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda loader, name: (mutated if loader.path == str(PACKAGE / file) else usual)(
        loader, name
    )
    os.dup2(log.fileno(), 1)
    return pytest.main(
        ["-x", "-q", "--assert=plain", "--tb=no", "-p", "no:cacheprovider", *f"{ROOT}/tests/{test}".split()]
    )


def survivors():
    for library in _LIBRARIES.split():
        import_module(library)  # Once, for all the children.
    gc.freeze()
    for guard, (file, old, new, test) in MUTANTS.items():
        assert (PACKAGE / file).read_text().count(old) == 1, f"{guard}: {file} no longer has that text exactly once"
        with tempfile.TemporaryFile() as log:
            if not (child := os.fork()):
                os._exit(_run(file, old, new, test, log))
            caught = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == pytest.ExitCode.TESTS_FAILED
        print(f"{'caught' if caught else 'SURVIVED'}: {guard}", flush=True)
        if not caught:
            yield guard


if __name__ == "__main__":
    sys.exit(bool(list(survivors())))
