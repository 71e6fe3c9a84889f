apiVersion: v1
kind: ConfigMap
metadata: {{- include "fleetmend.metadata" . | nindent 2 }}
data:
  fleetmend.yaml: | {{- toYaml .Values.config | nindent 4 }}
