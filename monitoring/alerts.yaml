# Prometheus alert rules for kvdash's /metrics. See docs/watching.md.
groups:
  - name: kvdash
    rules:
      - alert: KvdashCacheSaturated
        expr: avg_over_time(kvdash_cache_fullest_usage_ratio[5m]) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cache of {{ $labels.name }} is {{ $value | humanizePercentage }} full."
      - alert: KvdashPreempting
        expr: increase(kvdash_preemptions_total[5m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} keeps pausing requests for lack of blocks."
      - alert: KvdashQueueing
        expr: min_over_time(kvdash_requests_waiting[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.name }} has not been empty for five minutes."
      - alert: KvdashSlowFirstTokens
        expr: kvdash_ttft_seconds{statistic="p90"} > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The p90 TTFT of {{ $labels.name }} is {{ $value | humanizeDuration }}."
      - alert: KvdashClamped
        expr: kvdash_deployment_clamped == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} runs with less context than was asked for."
      - alert: KvdashSubjectDown
        expr: kvdash_up == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} does not report."
      - alert: KvdashHostDown
        expr: kvdash_host_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The host {{ $labels.host }} is silent or has lost a GPU."
      - alert: KvdashAuditBlind
        expr: kvdash_audit_status{status=~"overdue|failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The audit {{ $labels.name }} does not run: {{ $labels.status }}."
      - alert: KvdashCannotNotify
        expr: kvdash_deliveries_retrying > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A channel does not take kvdash's messages. Its delivery log says why."
      - alert: KvdashDown
        expr: absent(kvdash_findings_open)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "kvdash cannot be scraped, so none of its other rules can fire."
