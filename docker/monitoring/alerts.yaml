# Prometheus rules. docs/monitoring.md says what to do about each.
groups:
  - name: sumcast-jobs
    rules:
      - alert: SumcastFallback
        expr: max by (job_name) (sumcast_plugin_fallbacks_total) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has fallen back to a slower path"
      - alert: SumcastServersUnused
        expr: >-
          sum by (job_name) (rate(sumcast_plugin_server_bytes_total[5m])) == 0
          and sum by (job_name) (rate(sumcast_plugin_input_bytes_total{traffic="allreduce"}[5m])) > 0
          and max by (job_name) (sumcast_plugin_listed_servers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} all-reduces without its servers"
      - alert: SumcastFailover
        expr: max by (job_name) (increase(sumcast_plugin_failovers_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_name }} has lost a server"
  - name: sumcast-servers
    rules:
      - alert: SumcastServerDown
        # Whatever the scrape job is called. Ranks come and go, and have no such metric.
        expr: up == 0 and on (job, instance) last_over_time(sumcast_build_info[6h])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.instance }} does not answer"
      - alert: SumcastRefusals
        expr: increase(sumcast_refusals_total[15m]) > 0 and sumcast_draining == 0
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.instance }} turns groups away"
      - alert: SumcastWrongToken
        expr: increase(sumcast_auth_failures_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "Server {{ $labels.instance }} is called with a wrong token, or none"
      - alert: SumcastStraggler
        expr: max by (group, host, rank) (sumcast_rank_straggler) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} holds up group {{ $labels.group }}"
      - alert: SumcastGroupStalled
        expr: max by (group) (sumcast_group_waiting_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} has waited over 5 minutes for a rank"
