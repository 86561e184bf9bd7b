groups:
  - name: agent-reach
    rules:
      - alert: ReachControlPlaneAbsent
        expr: absent(reach_redis_up)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No control plane replica is being scraped. Without one, actions and limited calls are refused.
      - alert: ReachRedisUnreachable
        expr: reach_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read Redis."
      - alert: ReachRedisLostData
        expr: max(reach_inbox_notices{kind=~"redis|writes_lost"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis has lost writes. `reach inbox` says what to do.
      - alert: ReachRedisUnwritable
        expr: reach_redis_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis refuses writes or no replica confirms them, so actions and limited calls are refused.
      - alert: ReachSetupUnsafe
        expr: max(reach_inbox_notices{kind="setup"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis or the audit database is set up so that data can be lost. `reach status` says how.
      - alert: ReachCatalogPartRefused
        expr: max(reach_catalog_refused_parts) > 0
        for: 3m  # the kubelet updates ConfigMaps one by one, so changes that need each other are refused for a moment
        labels: {severity: critical}
        annotations:
          summary: A mounted catalog part is refused, so grants that it withdraws still work. `reach status` has the cause.
      - alert: ReachRedisNearlyFull
        expr: max(reach_redis_memory_used_bytes / reach_redis_memory_limit_bytes) >= 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis is {{ $value | humanizePercentage }} full, and at 90% new actions are refused. `reach inbox` says what fills it."
      - alert: ReachAgentNearItsShare
        expr: max by (agent) (reach_agent_records_bytes / (reach_agent_records_limit_bytes > 0)) >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} holds {{ $value | humanizePercentage }} of its share of Redis, past which its actions are refused."
      - alert: ReachAuditUnwritable
        expr: reach_audit_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the audit database. Calls are refused once their records have nowhere to wait."
      - alert: ReachSidecarsDisconnected
        expr: count by (namespace) (reach_control_plane_connected == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sidecars have no control plane, or their token is refused."
      - alert: ReachSnapshotLag
        expr: max(reach_snapshot_lag_seconds) > 30
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A sidecar still serves an earlier catalog. `reach status` names it.
      - alert: ReachCallsFailing
        expr: |
          sum by (agent, capability) (
            rate(reach_call_duration_seconds_count{status=~"STATUS_(ERROR|TIMEOUT)", code!="INVALID_PARAMS"}[5m])
          ) / sum by (agent, capability) (rate(reach_call_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.agent }}'s calls to {{ $labels.capability }} fail."
      - alert: ReachCallsSlow
        expr: histogram_quantile(0.95, sum by (capability, le) (rate(reach_call_duration_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in twenty to {{ $labels.capability }} takes over 10 s.
      - alert: ReachBreakerOpen
        expr: max by (connector) (reach_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.connector }} are being refused, because it keeps failing.
      - alert: ReachBudgetExhausted
        expr: sum by (agent) (rate(reach_call_duration_seconds_count{code="BUDGET_EXCEEDED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} keeps being refused for its budget."
      - alert: ReachInboxWaiting
        expr: max by (kind) (reach_inbox_notices) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: Notices of the kind {{ $labels.kind }} have been waiting for a person for hours.
