# Prometheus alert rules for Footfall. They expect `job_name: footfall`.
groups:
  - name: footfall
    rules:
      - alert: FootfallDown
        expr: up{job="footfall"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: FootfallStorageFailing
        expr: footfall_server_storage_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes. Free or repair its disk."
      - alert: FootfallMemoryNearCap
        expr: footfall_server_memory_bytes / footfall_server_memory_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse new ids. Raise --memory-bytes-max or shorten windows."
      - alert: FootfallDroppingWrites
        expr: increase(footfall_server_refusals_total{code=~"out_of_memory|storage|internal"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has refused requests with {{ $labels.code }}."
      - alert: FootfallRefusingEvents
        expr: rate(footfall_refused_events_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Counter {{ $labels.counter }} refuses events with {{ $labels.code }}. Check its senders."
      - alert: FootfallSenderStopped
        # Only a counter that took over one event a second in the hour before.
        expr: >
          rate(footfall_accepted_events_total[10m]) == 0
          and rate(footfall_accepted_events_total[1h] offset 10m) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Counter {{ $labels.counter }} has stopped getting events."
      - alert: FootfallSlowRequests
        expr: >
          histogram_quantile(0.99, rate(
            footfall_server_request_duration_seconds_bucket{method=~"record|add|leave|check|count|stats|online"}[5m]
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.method }} requests take more than 100 ms on {{ $labels.instance }}."
      - alert: FootfallSlowCommits
        expr: histogram_quantile(0.99, rate(footfall_server_commit_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of commits take more than 100 ms on {{ $labels.instance }}."
      - alert: FootfallCountersUnread
        expr: footfall_server_unread_counters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read some counters. In a cluster, a partition may have no holder."
      - alert: FootfallPartitionBehind
        expr: >
          footfall_partition_held == 1 unless footfall_partition_lag_entries < 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lags behind partition {{ $labels.partition }}, or cannot reach it."
