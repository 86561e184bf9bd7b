{{- define "reach.name" -}}
{{- ternary .Release.Name (printf "%s-agent-reach" .Release.Name) (contains "agent-reach" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "reach.host" -}}
{{ include "reach.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "reach.selector" -}}
app.kubernetes.io/name: agent-reach
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ SUFFIX). */}}
{{- define "reach.metadata" -}}
{{- $root := first . -}}
name: {{ include "reach.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: agent-reach
  app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
{{- end }}

{{- define "reach.agentNamespaces" -}}
{{ prepend .Values.agents.namespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{/* The control plane's open ports, by name. */}}
{{- define "reach.ports" -}}
grpc: 7410
metrics: 9464
{{ if .Values.webhooks.enabled }}webhooks: 7411{{ end }}
{{ if .Values.console.enabled }}console: 7430{{ end }}
{{ if .Values.portal.url }}portal: 7440{{ end }}
{{- end }}

{{- define "reach.redisSecret" -}}
{{ .Values.redis.existingSecret | default (printf "%s-redis" (include "reach.name" .)) }}
{{- end }}

{{/* Takes the user's id. */}}
{{- define "reach.podSecurity" -}}
enableServiceLinks: false  {{- /* a Service named reach-something would set REACH_* variables */}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  fsGroup: {{ . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "reach.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "reach.placement" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "reach.claim" -}}
accessModes: [ReadWriteOnce]
resources: {requests: {storage: {{ quote .size }}}}
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}
