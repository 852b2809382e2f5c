# A whole deployment on one machine. docs/docker.md is the tour.

x-cache: &cache
  image: varnish:7.7.3-alpine
  command: [varnishd, -F, -a, ":6081", -f, /etc/varnish/default.vcl, -s, "malloc,64m"]
  volumes:
    - ./deploy/varnish/default.vcl:/etc/varnish/default.vcl:ro
    - ./deploy/varnish/ringproxy.vcl:/etc/varnish/ringproxy.vcl:ro
  # Varnish resolves names once, as it starts. With fixed addresses, it can start before these
  # two, and outlive them.
  extra_hosts: ["proxy:172.29.86.10", "origin:172.29.86.11"]
  restart: unless-stopped

x-memcached: &memcached
  image: memcached:1.6.38-alpine
  restart: unless-stopped

services:
  proxy:
    build: .
    environment:
      RINGPROXY_CONFIG: /etc/ringproxy/ringproxy.yml
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 35s  # longer than shutdown.timeout
    restart: unless-stopped
    # The handoff port, 8082, is for the caches alone.
    ports:
      - "127.0.0.1:8080:8080"
      - "127.0.0.1:8081:8081"
      - "127.0.0.1:8090:8090"
      - "127.0.0.1:11211:11211"
    volumes:
      - ./deploy/compose/proxy.yml:/etc/ringproxy/ringproxy.yml:ro
      - proxy-state:/var/lib/ringproxy
    networks:
      default:
        ipv4_address: 172.29.86.10  # also in the ACL of default.vcl
    depends_on: [origin, cache-1, cache-2, cache-3, memcached-1, memcached-2, memcached-3]

  cache-1: *cache
  cache-2: *cache
  cache-3: *cache
  cache-4: *cache  # a spare, which is not on the ring until you add it

  origin:
    image: nginx:1.28.0-alpine
    volumes:
      - ./deploy/compose/origin.conf:/etc/nginx/conf.d/default.conf:ro
    networks:
      default:
        ipv4_address: 172.29.86.11
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-data:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.5
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and there is no account, so there is no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
    volumes:
      - ./deploy/grafana/provisioning/datasources.yml:/etc/grafana/provisioning/datasources/ringproxy.yml:ro
      - ./deploy/grafana/provisioning/dashboards.yml:/etc/grafana/provisioning/dashboards/ringproxy.yml:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

  traffic:
    image: python:3.11.14-slim-bookworm
    profiles: [traffic]
    command: [python, /traffic.py, "proxy:8080", --rate, "50", --seconds, "1800"]
    user: nobody
    init: true  # As process 1, Python would ignore SIGTERM.
    volumes:
      - ./deploy/compose/traffic.py:/traffic.py:ro
    depends_on: [proxy]

  memcached-1: *memcached
  memcached-2: *memcached
  memcached-3: *memcached

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.86.0/24
          gateway: 172.29.86.1
          ip_range: 172.29.86.128/25  # so that no other container is given a fixed address

volumes:
  proxy-state:
  prometheus-data:
