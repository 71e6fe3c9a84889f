{{- /* Values that would give a pod that cannot work are refused before anything is installed. */}}
{{- $config := .Values.config }}
{{- if not (or $config.consul $config.nomad $config.etcd $config.vault $config.salt $config.plugins) }}
  {{- fail "config names no cluster. Start from samplecfg/helm/my-values.yaml." }}
{{- end }}

{{- $references := dict "consulToken" "file:/secrets/consul-token/token" "webhook" "env:WEBHOOK_URL" }}
{{- range $value, $reference := $references }}
  {{- $secret := (get $.Values $value).secret }}
  {{- $used := contains (quote $reference) (toJson $config) }}
  {{- if and $secret (not $used) }}
    {{- fail (printf "%s.secret is set, but config does not use it. Refer to it there as %s" $value $reference) }}
  {{- end }}
  {{- if and $used (not $secret) }}
    {{- fail (printf "config refers to %s, so %s.secret must name a Secret" $reference $value) }}
  {{- end }}
{{- end }}
