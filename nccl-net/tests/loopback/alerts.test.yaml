# For `promtool test rules`. Each series that fires has a healthy one beside it, which must not.
rule_files: [../../../docker/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sumcast_plugin_fallbacks_total{job_name="ring"}', values: 0x9 1x20}
      - {series: 'sumcast_plugin_fallbacks_total{job_name="good"}', values: 0x30}
      - {series: 'sumcast_plugin_failovers_total{job_name="lost"}', values: 0x9 1x30}
      - {series: 'sumcast_plugin_failovers_total{job_name="good"}', values: 0x30}
      - {series: 'sumcast_plugin_input_bytes_total{job_name="lost",traffic="allreduce"}', values: 0+9x30}
      - {series: 'sumcast_plugin_input_bytes_total{job_name="good",traffic="allreduce"}', values: 0+9x30}
      - {series: 'sumcast_plugin_input_bytes_total{job_name="alone",traffic="allreduce"}', values: 0+9x30}
      - {series: 'sumcast_plugin_input_bytes_total{job_name="idle",traffic="allreduce"}', values: 9x30}
      - {series: 'sumcast_plugin_server_bytes_total{job_name="lost"}', values: 0+9x9 81x20}
      - {series: 'sumcast_plugin_server_bytes_total{job_name="good"}', values: 0+9x30}
      - {series: 'sumcast_plugin_server_bytes_total{job_name="alone"}', values: 0x30}
      - {series: 'sumcast_plugin_server_bytes_total{job_name="idle"}', values: 9x30}
      - {series: 'sumcast_plugin_listed_servers{job_name="lost"}', values: 2x30}
      - {series: 'sumcast_plugin_listed_servers{job_name="good"}', values: 2x30}
      - {series: 'sumcast_plugin_listed_servers{job_name="alone"}', values: 0x30}
      - {series: 'sumcast_plugin_listed_servers{job_name="idle"}', values: 2x30}
      - {series: 'up{job="pods",instance="red1"}', values: 1x9 0x20}
      - {series: 'up{job="pods",instance="red2"}', values: 1x30}
      - {series: 'up{job="pods",instance="ended-rank"}', values: 1x9 0x20}
      - {series: 'sumcast_build_info{job="pods",instance="red1"}', values: 1x9 stale}
      - {series: 'sumcast_build_info{job="pods",instance="red2"}', values: 1x30}
      - {series: 'sumcast_refusals_total{instance="red2"}', values: 0x9 3x20}
      - {series: 'sumcast_refusals_total{instance="draining"}', values: 0x9 3x20}
      - {series: 'sumcast_draining{instance="red2"}', values: 0x30}
      - {series: 'sumcast_draining{instance="draining"}', values: 0x8 1x21}
      - {series: 'sumcast_auth_failures_total{instance="red2"}', values: 0x9 1x20}
      - {series: 'sumcast_auth_failures_total{instance="red3"}', values: 7x30}
      - {series: 'sumcast_rank_straggler{group="g",host="gpu1",rank="1"}', values: 0x9 1x20}
      - {series: 'sumcast_rank_straggler{group="g",host="gpu2",rank="2"}', values: 0x18 1x4}
      - {series: 'sumcast_group_waiting_seconds{group="g"}', values: 0x9 0+60x20}
      - {series: 'sumcast_group_waiting_seconds{group="h"}', values: 20x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="SumcastFallback",job_name="ring"}', value: 1}
          - {labels: '{alertname="SumcastServersUnused",job_name="lost"}', value: 1}
          - {labels: '{alertname="SumcastFailover",job_name="lost"}', value: 1}
          - {labels: '{alertname="SumcastServerDown",job="pods",instance="red1"}', value: 1}
          - {labels: '{alertname="SumcastRefusals",instance="red2"}', value: 1}
          - {labels: '{alertname="SumcastWrongToken",instance="red2"}', value: 1}
          - {labels: '{alertname="SumcastStraggler",group="g",host="gpu1",rank="1"}', value: 1}
          - {labels: '{alertname="SumcastGroupStalled",group="g"}', value: 1}
    alert_rule_test:
      - {alertname: SumcastFailover, eval_time: 30m, exp_alerts: []}
