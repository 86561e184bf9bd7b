{{- range $part, $text := .Values.catalog.parts }}
{{- if hasKey $.Values.catalog.configMaps $part }}
{{- fail (printf "The part %s is in both catalog.parts and catalog.configMaps." $part) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reach.metadata" (list $ (print "-part-" $part)) | nindent 2 }}
data:
  {{- range $name, $file := kindIs "string" $text | ternary (dict $part $text) $text }}
  {{ printf "%s.yaml" $name | quote }}: {{ toJson $file }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reach.metadata" (list . "-vars") | nindent 2 }}
data:
  vars.json: {{ toJson .Values.catalog.vars | toJson }}
