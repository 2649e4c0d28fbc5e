# Values for the prometheus-adapter Helm chart, which give the autoscaler its metric.
rules:
  custom:
    - seriesQuery: jitney_worker_busy_seconds_total{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^jitney_worker_busy_seconds_total$
        as: jitney_worker_utilization
      # A pod is as busy as its busiest pool.
      metricsQuery: >-
        max by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[1m]) / jitney_workers{<<.LabelMatchers>>})
