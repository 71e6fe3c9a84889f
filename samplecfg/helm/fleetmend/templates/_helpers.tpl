{{- define "fleetmend.labels" -}}
app.kubernetes.io/name: fleetmend
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fleetmend.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "fleetmend.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if the config takes this cluster as a witness. */}}
{{- define "fleetmend.inCluster" -}}
{{- if contains `"in_cluster":true` (toJson .Values.config) }}yes{{ end }}
{{- end }}
