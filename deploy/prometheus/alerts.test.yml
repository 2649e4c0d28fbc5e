# For `promtool test rules`. Each model is one case, and its name says which. Samples are a minute apart.
rule_files:
  - alerts.yml

tests:
  - name: a replica is down
    interval: 1m
    input_series:
      - {series: 'up{job="jitney", instance="dead"}', values: 1 0x10}
      - {series: 'up{job="jitney", instance="restarted"}', values: 1x3 0 0 1x5}
      - {series: 'up{job="other", instance="stranger"}', values: 0x11}
    promql_expr_test:
      - expr: count by (instance) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 11m
        exp_samples: [{labels: '{instance="dead"}', value: 1}]

  - name: there is no replica at all
    interval: 1m
    alert_rule_test:
      - alertname: JitneyDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: jitney, severity: critical}
            exp_annotations: {summary: Jitney cannot be scraped.}

  - name: capacity
    interval: 1m
    input_series:
      - {series: 'jitney_saturation_ratio{job="full", instance="a"}', values: 0.9x30}
      - {series: 'jitney_saturation_ratio{job="full", instance="b"}', values: 0.85x30}
      - {series: 'jitney_saturation_ratio{job="one busy replica", instance="a"}', values: 1x30}
      - {series: 'jitney_saturation_ratio{job="one busy replica", instance="b"}', values: 0.5x30}
      - {series: 'jitney_saturation_ratio{job="scaled up in time", instance="a"}', values: 1x10 0.7x19}
    promql_expr_test:
      - expr: count by (job) (last_over_time(ALERTS{alertstate="firing", alertname="JitneyNearCapacity"}[1h]))
        eval_time: 30m
        exp_samples: [{labels: '{job="full"}', value: 1}]

  - name: a canary fails a tenth of its small share
    interval: 1m
    input_series:
      - {series: 'jitney_requests_total{model="m", version="1", outcome="ok"}', values: 0+1900x20}
      - {series: 'jitney_requests_total{model="m", version="2", outcome="ok"}', values: 0+90x20}
      - {series: 'jitney_requests_total{model="m", version="2", outcome="failed"}', values: 0+10x20}
    alert_rule_test:
      - alertname: JitneyErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {model: m, version: '2', severity: critical}
            exp_annotations:
              summary: 10% of requests to m, version 2, fail or time out.
              description: The log has the cause of each 500. A 504 means too little capacity or too short a deadline.

  - name: errors
    interval: 1m
    input_series:
      - {series: 'jitney_requests_total{model="failing", outcome="ok"}', values: 0+980x20}
      - {series: 'jitney_requests_total{model="failing", outcome="failed"}', values: 0+20x20}
      - {series: 'jitney_requests_total{model="failing", outcome="invalid"}', values: 0+9000x20}
      - {series: 'jitney_requests_total{model="quiet and always late", outcome="expired"}', values: 0+1x20}
      - {series: 'jitney_requests_total{model="rarely failing", outcome="ok"}', values: 0+995x20}
      - {series: 'jitney_requests_total{model="rarely failing", outcome="failed"}', values: 0+5x20}
      - {series: 'jitney_requests_total{model="one burst", outcome="failed"}', values: 0x5 500x14}
      - {series: 'jitney_requests_total{model="bad callers", outcome="ok"}', values: 0+10x20}
      - {series: 'jitney_requests_total{model="bad callers", outcome="invalid"}', values: 0+90x20}
      - {series: 'jitney_requests_total{model="bad callers", outcome="cancelled"}', values: 0+90x20}
      - {series: 'jitney_requests_total{model="idle", outcome="failed"}', values: 7x20}
    promql_expr_test:
      - expr: &ever_fired count by (alertname, model) (last_over_time(ALERTS{alertstate="firing", model!=""}[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="JitneyErrors", model="failing"}', value: 1}
          - {labels: '{alertname="JitneyErrors", model="quiet and always late"}', value: 1}

  - name: refusals
    interval: 1m
    input_series:
      - {series: 'jitney_requests_total{model="overloaded", outcome="ok"}', values: 0+900x20}
      - {series: 'jitney_requests_total{model="overloaded", outcome="refused"}', values: 0+100x20}
      - {series: 'jitney_requests_total{model="near its limit", outcome="ok"}', values: 0+960x20}
      - {series: 'jitney_requests_total{model="near its limit", outcome="refused"}', values: 0+40x20}
      - {series: 'jitney_requests_total{model="scaled up in time", outcome="refused"}', values: 0+500x6 3000x13}
      # A request to a model that has no version to serve.
      - {series: 'jitney_requests_total{outcome="refused"}', values: 1+10x20}
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples: [{labels: '{alertname="JitneyRefusals", model="overloaded"}', value: 1}]
    alert_rule_test:
      - alertname: JitneyRefusals
        eval_time: 11m
        exp_alerts:
          - exp_labels: {model: overloaded, severity: critical}
            exp_annotations:
              summary: 10% of requests to overloaded are refused.
              description: &remedy Each 503 names the limit that it met. Add replicas if `jitney_saturation_ratio` is high.
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 100% of requests to the server are refused., description: *remedy}

  - name: latency
    interval: 1m
    input_series:
      - {series: 'jitney_request_duration_seconds_bucket{model="slow tail", le="1"}', values: 0+980x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="slow tail", le="2.5"}', values: 0+1000x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="slow tail", le="+Inf"}', values: 0+1000x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="few outliers", le="1"}', values: 0+995x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="few outliers", le="2.5"}', values: 0+1000x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="few outliers", le="+Inf"}', values: 0+1000x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="one slow request", le="1"}', values: 0x20}
      - {series: 'jitney_request_duration_seconds_bucket{model="one slow request", le="2.5"}', values: 0 1x19}
      - {series: 'jitney_request_duration_seconds_bucket{model="one slow request", le="+Inf"}', values: 0 1x19}
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 20m
        exp_samples: [{labels: '{alertname="JitneySlow", model="slow tail"}', value: 1}]

  - name: loads
    interval: 1m
    input_series:
      - {series: 'jitney_model_loads_total{model="never loaded", outcome="failed"}', values: 1x40}
      - {series: 'jitney_model_loads_total{model="never loaded", outcome="ok"}', values: 0x40}
      - {series: 'jitney_model_ready{model="never loaded", version="1"}', values: 0x40}

      - {series: 'jitney_model_loads_total{model="rolled back", outcome="failed"}', values: 0 1x39}
      - {series: 'jitney_model_loads_total{model="rolled back", outcome="ok"}', values: 1x40}
      - {series: 'jitney_model_ready{model="rolled back", version="1"}', values: 1x40}
      - {series: 'jitney_model_ready{model="rolled back", version="2"}', values: _ 0x20 stale}

      - {series: 'jitney_model_loads_total{model="replaced in place", outcome="failed"}', values: 0 1x39}
      - {series: 'jitney_model_loads_total{model="replaced in place", outcome="ok"}', values: 1x40}
      - {series: 'jitney_model_ready{model="replaced in place", version="1"}', values: 1x40}

      - {series: 'jitney_model_loads_total{model="copied slowly", outcome="failed"}', values: 0 1x39}
      - {series: 'jitney_model_loads_total{model="copied slowly", outcome="ok"}', values: 1 1 1 2x37}
      - {series: 'jitney_model_ready{model="copied slowly", version="2"}', values: _ 0 0 1x37}

      - {series: 'jitney_model_loads_total{model="slow to load", outcome="failed"}', values: 0x40}
      - {series: 'jitney_model_ready{model="slow to load", version="2"}', values: 0x20 1x19}
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="JitneyLoadFailed", model="never loaded"}', value: 1}
          - {labels: '{alertname="JitneyLoadFailed", model="rolled back"}', value: 1}
          - {labels: '{alertname="JitneyLoadFailed", model="replaced in place"}', value: 1}
      - expr: count by (model) (ALERTS{alertname="JitneyLoadFailed"})
        eval_time: 40m
        exp_samples: [{labels: '{model="never loaded"}', value: 1}]

  - name: batching
    interval: 1m
    input_series:
      - {series: 'jitney_queue_duration_seconds_sum{model="unmergeable, 4 rows each"}', values: &crowd 0+600x30}
      - {series: 'jitney_batch_rows_count{model="unmergeable, 4 rows each"}', values: &runs 0+1000x30}
      - {series: 'jitney_batch_rows_sum{model="unmergeable, 4 rows each"}', values: 0+4000x30}
      - {series: 'jitney_batches_total{model="unmergeable, 4 rows each", reason="alone"}', values: *runs}

      - {series: 'jitney_queue_duration_seconds_sum{model="every shape differs"}', values: *crowd}
      - {series: 'jitney_batch_rows_count{model="every shape differs"}', values: *runs}
      - {series: 'jitney_batch_rows_sum{model="every shape differs"}', values: 0+1100x30}
      - {series: 'jitney_batches_total{model="every shape differs", reason="timeout"}', values: *runs}

      - {series: 'jitney_queue_duration_seconds_sum{model="best at one row"}', values: *crowd}
      - {series: 'jitney_batch_rows_count{model="best at one row"}', values: *runs}
      - {series: 'jitney_batch_rows_sum{model="best at one row"}', values: *runs}
      - {series: 'jitney_batches_total{model="best at one row", reason="full"}', values: *runs}

      - {series: 'jitney_queue_duration_seconds_sum{model="a lone caller who waits"}', values: 0+59x30}
      - {series: 'jitney_batch_rows_count{model="a lone caller who waits"}', values: *runs}
      - {series: 'jitney_batch_rows_sum{model="a lone caller who waits"}', values: *runs}
      - {series: 'jitney_batches_total{model="a lone caller who waits", reason="timeout"}', values: *runs}

      - {series: 'jitney_queue_duration_seconds_sum{model="batching"}', values: *crowd}
      - {series: 'jitney_batch_rows_count{model="batching"}', values: *runs}
      - {series: 'jitney_batch_rows_sum{model="batching"}', values: 0+8000x30}
      - {series: 'jitney_batches_total{model="batching", reason="timeout"}', values: *runs}
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="JitneyNotBatching", model="unmergeable, 4 rows each"}', value: 1}
          - {labels: '{alertname="JitneyNotBatching", model="every shape differs"}', value: 1}
