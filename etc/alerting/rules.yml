# Rules for gnocchilite's own health, for vmalert or Prometheus. See docs/run/monitoring.md.
groups:
  - name: gnocchilite
    rules:
      - alert: GnocchiliteBacklogOld
        expr: gnocchilite_backlog_age_seconds > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A measure has waited {{ $value | humanizeDuration }} for metricd. Run `gnocchilite status`."

      - alert: GnocchiliteSacksFailing
        expr: gnocchilite_sacks_failing > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} sacks are failing. Run `gnocchilite check`."

      # If gnocchilite stores its own figures, a missing worker also keeps the zero from being stored.
      - alert: GnocchiliteNoWorker
        expr: absent(gnocchilite_workers_alive > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No metricd worker is known to run."

      # Likewise, a sack that is stuck hides the figures that it should store.
      - alert: GnocchiliteFiguresMissing
        expr: absent(gnocchilite_backlog_age_seconds) or absent(gnocchilite_sacks_failing)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The scrape of /metrics, the incoming store or a sack is failing. Run `gnocchilite status`."

      - alert: GnocchiliteMeasuresRejected
        expr: sum(increase(gnocchilite_measures_rejected_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "About {{ $value | humanize }} measures were not stored in 15 minutes. See /v1/rejected."

      - alert: GnocchiliteQuotaNearlyUsed
        expr: gnocchilite_quota_used_ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has {{ $value | humanizePercentage }} of its quota. Run `gnocchilite top`."

      # Rules cannot be evaluated while the API is down. Send this to a service that pages when it stops coming.
      - alert: GnocchiliteWatchdog
        expr: vector(1)
        labels: {severity: none}
        annotations:
          summary: "Queries and alerts work."

      - record: gnocchilite:measures_accepted:rate5m
        expr: sum(rate(gnocchilite_measures_accepted_total[5m]))
