apiVersion: 1

providers:
  - name: ringproxy
    type: file
    options:
      path: /etc/grafana/dashboards
