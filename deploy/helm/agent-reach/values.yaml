image:
  repository: agent-reach
  tag: ""  # the chart's appVersion
  pullSecrets: []

replicas: 1  # more need audit.postgresql

agents:
  # Where agents run, besides the release's own namespace. Each must exist. It is let through the network policy, and
  # gets a ConfigMap with the control plane's address and CA.
  namespaces: []
  configMap: agent-reach
  audience: agent-reach  # of the sidecars' service-account tokens

catalog:
  # From a part's name to its YAML, as text: Helm would reorder a map, and read `no` as false.
  # For a part of several files, a map from each file's name, without .yaml, to its text.
  parts: {}
  # From a part's name to a ConfigMap of yours that holds its files.
  configMaps: {}
  vars: {}  # for ${NAME}; each value is text

masterKey:
  existingSecret: ""  # with `master-key` and, during a rotation, `secondary-master-key`

tls:
  existingSecret: ""  # with tls.crt, tls.key and ca.crt
  issuerRef: {}  # cert-manager's, such as {name: internal, kind: ClusterIssuer}
  ca: ""  # in PEM, for sidecars to trust, if Helm cannot read it from the Secret
  extraNames: []
  plaintext: false  # only where a service mesh encrypts the traffic

redis:
  url: ""  # an external Redis, in place of the bundled one; give it a maxmemory, or set options.redis-memory-mb
  existingSecret: ""  # with `password`, and `sentinel-password` if there is one
  image: redis:8.8
  maxMemory: 512mb  # agents' shares follow from it; half the memory limit, which leaves room to rewrite the log
  storage: {size: 4Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

audit:
  retention: ""  # such as 90d; by default every record is kept
  postgresql:
    existingSecret: ""  # holds a postgresql:// URL
    key: uri
  storage: {size: 10Gi, className: ""}  # without PostgreSQL

# What you run with knowingly. Without these, the control plane refuses a set-up that can lose data.
#   volatile-redis  an external Redis that neither syncs each write nor has a replica
#   lone-primary    going on while Redis's replicas are away
#   split-audit     replicas that keep the audit in different databases
acceptRisks: []

webhooks: {enabled: false}  # port 7411
console: {enabled: false}  # port 7430
portal: {url: ""}  # the end users' pages, on port 7440, if you give the https:// URL at which your ingress serves them

# Any other option of reach-control-plane, such as {vault-url: "https://vault:8200", hide-unused: true}.
options: {}

# For connectors' secrets, API keys, private CAs and OTEL_* variables. These are as in a pod.
env: []
envFrom: []
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 1Gi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

networkPolicy:
  enabled: true
  # Who else may connect to each port, as a NetworkPolicy's `from`.
  grpcFrom: []
  webhooksFrom: []
  consoleFrom: []
  portalFrom: []
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

monitoring:
  operator: false  # a ServiceMonitor, a PodMonitor for sidecars, and the alert rules
  dashboard: false  # a ConfigMap for Grafana's dashboard loader
  labels: {}  # on those, for your Prometheus to select them by
