# Records Triton's `nv_inference_*` series from Jitney's, for dashboards and alerts that were written for Triton.
# Each keeps `model`, `version` and the target's own labels. Times are totals in microseconds, as in Triton.
groups:
  - name: jitney-as-triton
    rules:
      - record: nv_inference_request_success
        expr: sum without (protocol, outcome) (jitney_requests_total{model!="", outcome="ok"})

      - record: nv_inference_request_failure
        expr: sum without (protocol, outcome) (jitney_requests_total{model!="", outcome=~"refused|expired"})
        labels: {reason: REJECTED}
      - record: nv_inference_request_failure
        expr: sum without (protocol, outcome) (jitney_requests_total{model!="", outcome="cancelled"})
        labels: {reason: CANCELED}
      - record: nv_inference_request_failure
        expr: sum without (protocol, outcome) (jitney_requests_total{model!="", outcome="failed"})
        labels: {reason: BACKEND}
      - record: nv_inference_request_failure
        expr: sum without (protocol, outcome) (jitney_requests_total{model!="", outcome="invalid"})
        labels: {reason: OTHER}

      - record: nv_inference_count
        expr: jitney_batch_rows_sum
      - record: nv_inference_exec_count
        expr: jitney_batch_rows_count

      # The queue counts rows, and there cannot be more waiting requests than there are requests in flight.
      - record: nv_inference_pending_request_count
        expr: jitney_queued_rows <= jitney_requests_in_flight or jitney_requests_in_flight

      - record: nv_inference_request_duration_us
        expr: 1e6 * jitney_request_duration_seconds_sum
      - record: nv_inference_queue_duration_us
        expr: 1e6 * jitney_queue_duration_seconds_sum
      - record: nv_inference_compute_infer_duration_us
        expr: 1e6 * jitney_compute_duration_seconds_sum

      # A run's whole time is under `compute_infer`. These two exist so that a sum of the three stages has a value.
      - record: nv_inference_compute_input_duration_us
        expr: 0 * jitney_compute_duration_seconds_sum
      - record: nv_inference_compute_output_duration_us
        expr: 0 * jitney_compute_duration_seconds_sum
