# consul-zombies as a CronJob, with no AWS account. The chart in helm/ runs `fleetmend serve` instead.
# Build the image of Dockerfile, name it below, and add the token:
#   kubectl -n fleetmend create secret generic consul --from-file=token
# It only plans until you change `plan` to `apply`.
apiVersion: v1
kind: Namespace
metadata: {name: fleetmend}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fleetmend, namespace: fleetmend}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fleetmend}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # Its uid tells this cluster from any other at the same address.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fleetmend}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetmend}
subjects:
  - {kind: ServiceAccount, name: fleetmend, namespace: fleetmend}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: fleetmend, namespace: fleetmend}
data:
  fleetmend.yaml: |
    accounts: []
    consul:
      - name: prod
        address: http://consul-server.consul:8500
        token: file:/secret/token
        zombies: {agent_networks: [10.244.0.0/16]}
        kubernetes:
          - {in_cluster: true, pod_networks: [10.244.0.0/16]}
---
# The clocks, the cap, the pause and the audit record last here. SQLite needs a block volume and not NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: fleetmend, namespace: fleetmend}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: fleetmend, namespace: fleetmend}
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: fleetmend
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 65534, fsGroup: 65534}
          containers:
            - name: fleetmend
              image: your-registry/fleetmend
              command: [fleetmend, plan, consul-zombies, consul-hosts, --config, /config/fleetmend.yaml]
              env: [{name: FLEETMEND_STATE, value: /state/fleetmend.db}]
              resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
              securityContext: {allowPrivilegeEscalation: false}
              volumeMounts:
                - {name: state, mountPath: /state}
                - {name: config, mountPath: /config}
                - {name: secret, mountPath: /secret}
          volumes:
            - {name: state, persistentVolumeClaim: {claimName: fleetmend}}
            - {name: config, configMap: {name: fleetmend}}
            - {name: secret, secret: {secretName: consul}}
