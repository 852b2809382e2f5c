global:
  scrape_interval: 5s  # Grafana's data source has it too, as timeInterval.
  evaluation_interval: 5s

rule_files: [alerts.yml]

# One job for each ring: the alerts and the dashboards compare the instances of a job.
scrape_configs:
  - job_name: ringproxy
    static_configs:
      - targets: ["proxy:8081"]

  # Down, with no alert, until the memcached profile is started.
  - job_name: ringproxy-memcached
    static_configs:
      - targets: ["memcached-proxy:8081"]
