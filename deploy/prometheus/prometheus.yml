global:
  scrape_interval: 5s  # Grafana's data source has it too, as timeInterval.
  evaluation_interval: 5s

rule_files: [alerts.yml]

# One job for the instances that serve the same pools. The alerts and the dashboards compare them.
scrape_configs:
  - job_name: ringproxy
    static_configs:
      - targets: ["proxy:8081"]
