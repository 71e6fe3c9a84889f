# `sam build` runs this. Lambda mounts a layer read-only, so bytecode that is not built here
# would be compiled again at every cold start.
TARGET := $(ARTIFACTS_DIR)/python

build-Layer:
	python3.13 -m pip install --quiet --no-compile --only-binary :all: --platform manylinux2014_x86_64 \
	  --platform manylinux_2_28_x86_64 --target "$(TARGET)" --requirement requirements.txt
	cp -R fleetmend "$(TARGET)"
	rm -rf "$(TARGET)/bin" "$(TARGET)/fleetmend/cli"
	python3.13 -m compileall -q -f -j 0 --invalidation-mode unchecked-hash -s "$(ARTIFACTS_DIR)" -p /opt "$(TARGET)"
