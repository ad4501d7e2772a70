rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: quiet for twenty minutes, and then everything goes wrong
    interval: 1m
    input_series:
      - {series: 'up{job="handfast"}', values: 1x20 0x20}
      - {series: 'handfast_ready{service="executor"}', values: 1x20 0x20}
      - {series: handfast_heartbeat_timestamp_seconds, values: 0+60x20 1200x20}
      - {series: handfast_rejected_entries_total, values: 0x30 1x10}
      - {series: handfast_open_reconciliations, values: 0x20 1x20}
      - {series: handfast_overdue_runs, values: 0x20 1x20}
      - {series: 'handfast_waiting_steps{system="emr",awaits="system"}', values: 0x5 40x2 0x12 40x20}
      - {series: 'handfast_waiting_steps{system="billing",awaits="record"}', values: 3x40}
      - {series: 'handfast_runs_total{outcome="VERIFIED"}', values: 0+10x20 200x20}
      - {series: 'handfast_runs_total{outcome="HALTED"}', values: 0+1x20 30+10x20}
      - {series: 'handfast_consumer_lag_entries{service="executor"}', values: 3x20 900x20}
      - {series: 'handfast_jobs_total{service="executor",result="failed"}', values: 0x30 1x10}
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 20m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: "{}", value: 10}]
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: []
