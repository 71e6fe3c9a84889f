PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-full quick-programs full-programs lint documents bench soak picture

demo: $(READY)
	$(BIN)/fleetmend demo $(SCENES)

test: quick-programs
	$(BIN)/pytest -m "not full" $(ARGS)

test-full: full-programs
	$(BIN)/pytest -m full $(ARGS)

quick-programs: $(READY)
	$(BIN)/python -m lab.programs consul nomad etcd vault kube-apiserver salt sshd curl openssl

full-programs: $(READY)
	$(BIN)/python -m lab.programs consul nomad old-nomad etcd vault kube-apiserver salt old-salt sshd curl openssl sam puppet helm tofu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/shellcheck --external-sources --check-sourced --source-path=SCRIPTDIR layers/core/fleetmend/systems/*/*.sh
	$(BIN)/shellcheck samplecfg/systemd/fleetmend
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml samplecfg/second-account.yaml samplecfg/lifecycle-hook.yaml samplecfg/own-fix/template.yaml

documents: $(READY)
	$(BIN)/python -m lab.aws.documents

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(READY)
	$(BIN)/python -m lab.soak $(ARGS)

picture: $(READY)
	$(BIN)/python -m lab.demo.picture

$(READY): pyproject.toml layers/core/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.13.15
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group dev \
	  --constraint layers/core/requirements.txt
	touch $@
