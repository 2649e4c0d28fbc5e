# Values for the prometheus-adapter Helm chart, which give the autoscaler its metric.
rules:
  custom:
    - seriesQuery: jitney_saturation_ratio{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^jitney_saturation_ratio$
        as: jitney_saturation
      # Each scrape covers only a few seconds.
      metricsQuery: >-
        max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
