# Each `for` is longer than its rate's window, so one burst never fires an alert, however little traffic there is.
# `namespace` is empty outside Kubernetes.
groups:
  - name: jitney
    rules:
      - alert: JitneyDown
        expr: up{job="jitney"} == 0 or absent(up{job="jitney"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ or $labels.instance "Jitney" }} cannot be scraped.'

      # The autoscaler aims for 70%, so this means that it has reached its most replicas, or that there is none.
      - alert: JitneyNearCapacity
        expr: avg by (namespace, job) (avg_over_time(jitney_saturation_ratio[5m])) > 0.85
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The replicas are at {{ $value | humanizePercentage }} of their capacity.'
          description: Add replicas, or raise the autoscaler's `maxReplicas`.

      # Versions are apart, since a canary's errors would be lost among the other version's successes.
      # `invalid` and `cancelled` are the caller's doing, and must neither fire this nor dilute it.
      - alert: JitneyErrors
        expr: |
          sum by (namespace, job, model, version) (rate(jitney_requests_total{outcome=~"failed|expired"}[2m]))
            / sum by (namespace, job, model, version) (rate(jitney_requests_total{outcome=~"ok|failed|expired"}[2m]))
            > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of requests to {{ or $labels.model "the server" }}
            {{- with $labels.version }}, version {{ . }},{{ end }} fail or time out.
          description: The log has the cause of each 500. A 504 means too little capacity or too short a deadline.

      # Shedding a spike is the server's job, and the autoscaler needs a few minutes.
      - alert: JitneyRefusals
        expr: |
          sum by (namespace, job, model) (rate(jitney_requests_total{outcome="refused"}[2m]))
            / sum by (namespace, job, model) (rate(jitney_requests_total{outcome!~"invalid|cancelled"}[2m]))
            > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests to {{ or $labels.model "the server" }} are refused.'
          description: Each 503 names the limit that it met. Add replicas if `jitney_saturation_ratio` is high.

      # Change the second to what your callers need.
      - alert: JitneySlow
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, job, model, le) (rate(jitney_request_duration_seconds_bucket[2m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The 99th percentile of {{ $labels.model }} is {{ $value | humanizeDuration }}.'
          description: More replicas shorten the time in the queue, but not the time to compute.

      # A counter that is born at 1 never shows an increase, so the first half looks at the state, and lasts until
      # the version is mended or removed. The second is for a bad file put in place of one that keeps serving.
      # A half-written file that loads once it is whole fires neither.
      - alert: JitneyLoadFailed
        expr: |
          count by (namespace, job, model) (
            (jitney_model_loads_total{outcome="failed"} > 0 and ignoring (outcome, version) jitney_model_ready == 0)
            or (
              increase(jitney_model_loads_total{outcome="failed"}[15m]) > 0
                unless ignoring (outcome) increase(jitney_model_loads_total{outcome="ok"}[15m]) > 0
            )
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A version of {{ $labels.model }} failed to load on {{ $value }} of the replicas.'
          description: POST /v2/repository/index gives the reason. An older version may still serve.

      # The queue's time per second is the mean number of requests that wait, which a lone caller keeps below 1.
      # A batch of one row that leaves `full` is the size that was measured or set.
      - alert: JitneyNotBatching
        expr: |
          count by (namespace, job, model) (
            rate(jitney_queue_duration_seconds_sum[5m]) > 2
            and (
              rate(jitney_batch_rows_sum[5m]) < 1.5 * rate(jitney_batch_rows_count[5m])
              or sum without (reason) (rate(jitney_batches_total{reason="alone"}[5m]))
                > 0.9 * rate(jitney_batch_rows_count[5m])
            )
            unless sum without (reason) (rate(jitney_batches_total{reason="full"}[5m]))
              > 0.5 * rate(jitney_batch_rows_count[5m])
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Requests to {{ $labels.model }} wait in line, and then run one at a time.'
          description: >-
            `jitney inspect` says whether the model can batch. If it can, its requests differ in shape or in
            captured inputs.
