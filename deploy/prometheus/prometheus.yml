# Scrapes a fixed list of servers. kubernetes.yml finds them in a cluster.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: jitney
    static_configs:
      # With API keys or TLS, give each server a --metrics-port and list that.
      - targets: ["127.0.0.1:8000"]
