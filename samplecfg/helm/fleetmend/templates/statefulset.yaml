# Unlike a Deployment, a StatefulSet starts no new pod until the old one has ended, even after an eviction.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fleetmend.metadata" . | nindent 2 }}
spec:
  replicas: 1
  # With the default policy, a pod that a bad config keeps from starting would block the upgrade that mends it.
  podManagementPolicy: Parallel
  serviceName: {{ .Release.Name | quote }}
  selector:
    matchLabels: {{- include "fleetmend.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fleetmend.labels" . | nindent 8 }}
      {{- $checksum := dict "checksum/config" (toYaml .Values.config | sha256sum) }}
      annotations: {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      automountServiceAccountToken: {{ not (empty (include "fleetmend.inCluster" .)) }}
      # A Service named `consul` or `nomad` would otherwise set variables that look like those tools' own.
      enableServiceLinks: false
      # The pod's first process then reaps what ssh leaves behind.
      shareProcessNamespace: true
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        # The image's user. ssh runs as no other.
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fleetmend
          image: {{ required "image is required: build samplecfg/Dockerfile and push it" .Values.image | quote }}
          command: [fleetmend]
          args:
            - serve
            - {{ print "--every=" .Values.every | quote }}
            - {{ print "--mode=" .Values.mode | quote }}
            - {{ print "--listen=" .Values.listenHost ":9464" | quote }}
            - --config=/etc/fleetmend/fleetmend.yaml
          env:
            # A command under `kubectl exec` finds the same config and state by these.
            - {name: FLEETMEND_CONFIG, value: /etc/fleetmend/fleetmend.yaml}
            - {name: FLEETMEND_STATE, value: /var/lib/fleetmend/state.db}
            {{- with .Values.webhook.secret }}
            - name: WEBHOOK_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.webhook.key }}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fleetmend}
            - {name: config, mountPath: /etc/fleetmend, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.consulToken.secret }}
            - {name: consul-token, mountPath: /secrets/consul-token, readOnly: true}
            {{- end }}
            {{- range $number, $secret := .Values.extraSecrets }}
            - {name: extra-{{ $number }}, mountPath: {{ print "/secrets/extra/" $secret | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        # In memory, because a TLS client key passes through it.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
        {{- with .Values.consulToken.secret }}
        - name: consul-token
          secret:
            secretName: {{ quote . }}
            items: [{key: {{ quote $.Values.consulToken.key }}, path: token}]
        {{- end }}
        {{- range $number, $secret := .Values.extraSecrets }}
        - {name: extra-{{ $number }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
