{{- if .Values.networkPolicy.enabled }}
{{- $selector := include "reach.selector" (list . "control-plane") -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reach.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ include "reach.agentNamespaces" . }}}
    {{- range $port, $_ := include "reach.ports" . | fromYaml }}
    {{- /* A rule with an empty `from` would let everybody in. */}}
    {{- with get $.Values.networkPolicy (print $port "From") }}
    - ports: [{port: {{ $port }}}]
      from: {{ toJson . }}
    {{- end }}
    {{- end }}
{{- if and .Values.webhooks.enabled (not .Values.networkPolicy.webhooksFrom) }}
{{- fail "No webhook could get through. Name their senders, or your ingress, in networkPolicy.webhooksFrom." }}
{{- end }}
{{- if and (hasPrefix "https:" .Values.portal.url) (not .Values.networkPolicy.portalFrom) }}
{{- fail "No browser could reach the portal. Name your ingress in networkPolicy.portalFrom." }}
{{- end }}
{{- if not .Values.redis.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reach.metadata" (list . "-redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reach.selector" (list . "redis") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
{{- end }}
{{- end }}
