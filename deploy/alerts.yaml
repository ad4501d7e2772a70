# Prometheus alert rules. They expect the scrape job to be named `handfast`.
# Every service follows the whole log and counts all runs, so rules take the max over instances, not the sum.
groups:
  - name: handfast
    rules:
      - alert: HandfastServiceDown
        expr: up{job="handfast"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: HandfastNotReady
        expr: handfast_ready == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The {{ $labels.service }} service cannot work. Its /readyz says why."}
      - alert: HandfastMonitorsUnreported
        expr: >-
          time() - max(handfast_heartbeat_timestamp_seconds) > 120 or absent(handfast_heartbeat_timestamp_seconds)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No receipt service is posting notices, so halts may be going unreported."}
      - alert: HandfastRejectedEntry
        expr: max(increase(handfast_rejected_entries_total[15m])) > 0
        labels: {severity: page}
        annotations: {summary: "An entry in the log broke a rule. Find out who wrote it."}
      - alert: HandfastOpenReconciliation
        expr: max(handfast_open_reconciliations) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "A save is in doubt, and holds its scope until a person settles it."}
      - alert: HandfastRunOverdue
        expr: max(handfast_overdue_runs) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "A run has not moved. `handfast status` says what it waits for."}
      - alert: HandfastStepsWaiting
        expr: max by (system) (handfast_waiting_steps{awaits="system"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Steps wait for {{ $labels.system }} to recover, and stop when their patience ends."}
      - alert: HandfastManyHalts
        expr: >-
          max(increase(handfast_runs_total{outcome="HALTED"}[30m])) > 4
          and max(increase(handfast_runs_total{outcome="HALTED"}[30m]))
          > 0.2 * max(sum without (outcome) (increase(handfast_runs_total[30m])))
        labels: {severity: ticket}
        annotations: {summary: "More than a fifth of recent runs stopped."}
      - alert: HandfastConsumerLag
        expr: handfast_consumer_lag_entries > 500
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.service }} service is falling behind the log."}
      - alert: HandfastJobsFailing
        expr: increase(handfast_jobs_total{result="failed"}[10m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.service }} service met an unexpected error. Its output says where."}

  # One rule for each kind of trouble. `handfast doctor` and the notices give the details of the case.
  - name: handfast-troubles
    rules:
      - alert: HandfastLogFilling
        expr: max by (about) (handfast_trouble{code="log.filling"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The log's disk is filling up."
          remedy: "Run `handfast archive`, or give the NATS server more disk."
      - alert: HandfastLogFull
        expr: max by (about) (handfast_trouble{code="log.full"}) > 0
        labels: {severity: page}
        annotations:
          summary: "The log's disk is full, so new runs are refused."
          remedy: "Run `handfast archive`, or give the NATS server more disk. Work then goes on by itself."
      - alert: HandfastLogUnwritable
        expr: max by (about) (handfast_trouble{code="log.unwritable"}) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The NATS server answers, but stores nothing."
          remedy: "See its log. If its disk has been full, make room and restart it."
      - alert: HandfastManyOpenRuns
        expr: max by (about) (handfast_trouble{code="log.many_open"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The runs that are open or in doubt are near their limit."
          remedy: "Finish, cancel or settle some. `handfast status` says what each waits for."
      - alert: HandfastTooManyOpenRuns
        expr: max by (about) (handfast_trouble{code="log.too_many_open"}) > 0
        labels: {severity: page}
        annotations:
          summary: "Too many runs are open or in doubt, so new runs are refused."
          remedy: "Finish, cancel or settle some. New runs are then taken again by themselves."
      - alert: HandfastCertificateExpiring
        expr: max by (about) (handfast_trouble{code="certificate.expiring"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The certificate of {{ $labels.about }} expires within 30 days."
          remedy: "Renew it, put it on its host, and restart the NATS server and services there."
      - alert: HandfastCertificateExpired
        expr: max by (about) (handfast_trouble{code="certificate.expired"}) > 0
        labels: {severity: page}
        annotations:
          summary: "The certificate of {{ $labels.about }} has expired, so no new link can use it."
          remedy: "Renew it, put it on its host, and restart the NATS server and services there."
      - alert: HandfastSystemDown
        expr: max by (about) (handfast_trouble{code="system.down"}) > 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.about }} is not available."
          remedy: "Bring it back. Steps that wait go on by themselves. Resume the runs that have stopped."
      - alert: HandfastServiceAbsent
        expr: max by (about) (handfast_trouble{code="service.absent"}) > 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "No {{ $labels.about }} is running."
          remedy: "Start it with `handfast serve`. If it is running, see its output and its link to the hub."
