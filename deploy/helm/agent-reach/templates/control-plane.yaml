{{- $name := include "reach.name" . }}
{{- $selector := include "reach.selector" (list . "control-plane") }}
{{- $ports := include "reach.ports" . | fromYaml }}
{{- $postgresql := .Values.audit.postgresql.existingSecret }}
{{- $masterKey := .Values.masterKey.existingSecret | default (print $name "-master-key") }}
{{- if and (gt (int .Values.replicas) 1) (not $postgresql) }}
{{- fail "Several replicas cannot share an audit volume. Set audit.postgresql.existingSecret, or replicas: 1." }}
{{- end }}
{{- $shareVolume := and .Values.webhooks.enabled (not $postgresql) }}
{{- $overlap := or $shareVolume (not (empty $postgresql)) }}
{{- $parts := deepCopy .Values.catalog.configMaps }}
{{- range keys .Values.catalog.parts }}{{ $_ := set $parts . (print $name "-part-" .) }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reach.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A pod that is added first must be on the audit volume's node, which may have no room. Only webhooks are worth that,
  # since some senders never retry.
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ ternary "{maxSurge: 1, maxUnavailable: 0}" "{maxSurge: 0, maxUnavailable: 1}" $overlap }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "reach.podSecurity" 10001 | nindent 6 }}
      {{- include "reach.placement" . | indent 6 }}
      {{- if $shareVolume }}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- $selector | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      containers:
        - name: control-plane
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          command: [reach-control-plane]
          args:
            - --listen=0.0.0.0:7410
            - {{ print "--redis=" (.Values.redis.url | default (printf "redis://%s-redis:6379" $name)) | quote }}
            - --state-dir=/var/lib/agent-reach
            - --parts=/etc/agent-reach/parts
            - --vars=/etc/agent-reach/vars/vars.json
            - {{ print "--kubernetes-audience=" .Values.agents.audience | quote }}
            - --log-format=json
            {{- if .Values.tls.plaintext }}
            - --allow-plaintext
            {{- else }}
            - --tls-cert=/etc/agent-reach/tls/tls.crt
            - --tls-key=/etc/agent-reach/tls/tls.key
            {{- end }}
            {{- with .Values.audit.retention }}
            - {{ print "--audit-retention=" . | quote }}
            {{- end }}
            {{- range .Values.acceptRisks }}
            - --accept-risk={{ . }}
            {{- end }}
            {{- with $ports.webhooks }}
            - --webhook-listen=0.0.0.0:{{ . }}
            {{- end }}
            {{- with $ports.console }}
            - --console-listen=0.0.0.0:{{ . }}
            {{- end }}
            {{- with $ports.portal }}
            - --portal-listen=0.0.0.0:{{ . }}
            - {{ print "--portal-url=" $.Values.portal.url | quote }}
            {{- end }}
            {{- range $option, $value := .Values.options }}
            {{- if not (kindIs "bool" $value) }}
            - {{ printf "--%s=%s" $option (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | quote }}
            {{- else if $value }}
            - --{{ $option }}
            {{- end }}
            {{- end }}
          env:
            - name: REACH_MASTER_KEY
              valueFrom: {secretKeyRef: {name: {{ quote $masterKey }}, key: master-key}}
            - name: REACH_SECONDARY_MASTER_KEY
              valueFrom: {secretKeyRef: {name: {{ quote $masterKey }}, key: secondary-master-key, optional: true}}
            {{- if or .Values.redis.existingSecret (not .Values.redis.url) }}
            - name: REACH_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "reach.redisSecret" . | quote }}, key: password}}
            - name: REACH_SENTINEL_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "reach.redisSecret" . | quote }}, key: sentinel-password, optional: true}
            {{- end }}
            {{- with $postgresql }}
            - name: REACH_AUDIT_URL
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.audit.postgresql.key }}}}
            {{- end }}
            {{- $env := dict "OTEL_METRICS_EXPORTER" "prometheus" "OTEL_EXPORTER_PROMETHEUS_HOST" "0.0.0.0" }}
            {{- $_ := set $env "OTEL_EXPORTER_PROMETHEUS_PORT" (toString $ports.metrics) }}
            {{- range .Values.env }}{{ $_ := unset $env .name }}{{ end }}
            {{- range $variable, $value := $env }}
            - {name: {{ $variable }}, value: {{ quote $value }}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            {{- range $port, $number := $ports }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          # The kubelet's gRPC probe has no TLS. The port opens last, once the replica can serve.
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {tcpSocket: {port: grpc}, periodSeconds: 5}
          livenessProbe: {tcpSocket: {port: grpc}, periodSeconds: 20}
          {{- if $overlap }}
          # So that the Service has dropped this replica by the time that it stops listening.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          {{- include "reach.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/agent-reach}
            - {name: tmp, mountPath: /tmp}
            - {name: vars, mountPath: /etc/agent-reach/vars, readOnly: true}
            # There even with no parts, so that removing the last one withdraws it.
            - {name: parts, mountPath: /etc/agent-reach/parts}
            {{- range $part, $_ := $parts }}
            - {name: part-{{ $part }}, mountPath: /etc/agent-reach/parts/{{ $part }}, readOnly: true}
            {{- end }}
            {{- if not .Values.tls.plaintext }}
            - {name: tls, mountPath: /etc/agent-reach/tls, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if $postgresql }}
        - {name: state, emptyDir: {}}
        {{- else }}
        - {name: state, persistentVolumeClaim: {claimName: {{ $name }}-audit}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
        - {name: vars, configMap: {name: {{ $name }}-vars}}
        - {name: parts, emptyDir: {}}
        {{- range $part, $configMap := $parts }}
        - {name: part-{{ $part }}, configMap: {name: {{ quote $configMap }}}}
        {{- end }}
        {{- if not .Values.tls.plaintext }}
        - name: tls
          secret:
            secretName: {{ .Values.tls.existingSecret | default (print $name (ternary "-tls" "-issued" (empty .Values.tls.issuerRef))) | quote }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
