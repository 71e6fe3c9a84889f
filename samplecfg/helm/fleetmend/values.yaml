# Required. No image is published: build samplecfg/Dockerfile, and push it to a registry of your own.
image: ""
imagePullSecrets: []

# `plan` only reports. Read its reports before you change this to `apply`.
mode: plan
every: 5m

# Required: fleetmend's own config, as docs/configuration.md describes it. A change restarts the pod.
# The pod gets a Kubernetes token, and the right to list pods, only if this has `in_cluster: true`.
config: {}

# Secrets in the release's namespace, which you make yourself. The config must refer to them as shown.
consulToken:  # token: file:/secrets/consul-token/token
  secret: ""
  key: token
webhook:  # notify: {webhook: "env:WEBHOOK_URL"}
  secret: ""
  key: url
# More Secrets, such as TLS files or SSH keys. Each key becomes the file /secrets/extra/SECRET/KEY.
extraSecrets: []

# The state is a SQLite file, which needs a block volume and not NFS. Kubernetes lets neither key change later.
storage:
  size: 2Gi
  className: ""  # The cluster's default.

# Where /healthz and /metrics answer, on port 9464. In an IPv6 cluster, use "[::]".
listenHost: 0.0.0.0

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
serviceAccountAnnotations: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
