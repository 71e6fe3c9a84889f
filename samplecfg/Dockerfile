# In the root of a clone: docker build --file samplecfg/Dockerfile --tag fleetmend .
# docs/containers.md says how to run it, and which of these steps the tests run.
FROM python:3.13-slim AS build
WORKDIR /source
COPY README.md pyproject.toml ./
COPY layers/core layers/core
RUN python -m venv /opt/fleetmend
RUN /opt/fleetmend/bin/pip install --no-cache-dir --constraint layers/core/requirements.txt .

FROM python:3.13-slim
# etcd and Salt can be reached over SSH, and ssh refuses to run as a uid that has no entry in /etc/passwd.
RUN apt-get update && apt-get install --yes --no-install-recommends openssh-client && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/fleetmend --shell /bin/sh fleetmend
COPY --from=build /opt/fleetmend /opt/fleetmend

# A command that is run beside `serve` finds the same config and state by these.
ENV FLEETMEND_CONFIG=/etc/fleetmend/fleetmend.yaml
ENV FLEETMEND_STATE=/var/lib/fleetmend/state.db
ENV PATH=/opt/fleetmend/bin:$PATH
USER 10001:10001
VOLUME /var/lib/fleetmend
EXPOSE 9464
ENTRYPOINT ["fleetmend"]
CMD ["serve", "--every", "5m", "--mode", "plan", "--listen", "0.0.0.0:9464"]
