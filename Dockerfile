FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /src
COPY pyproject.toml hatch_build.py requirements.lock README.md ./
COPY config config
COPY proxy proxy
COPY ring ring
RUN python -m venv /opt/ringproxy \
    && /opt/ringproxy/bin/pip install --no-cache-dir --constraint requirements.lock . \
    && /opt/ringproxy/bin/ringproxy --version | grep '(compiled)'

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin ringproxy \
    && install --directory --owner 10001 --group ringproxy /var/lib/ringproxy
COPY --from=build /opt/ringproxy /opt/ringproxy

# These are variables, not flags, so that `docker exec` finds the admin API and its token too.
ENV PATH=/opt/ringproxy/bin:$PATH \
    RINGPROXY_LISTEN=0.0.0.0:8080 \
    RINGPROXY_ADMIN__LISTEN=0.0.0.0:8081 \
    RINGPROXY_STATE__PATH=/var/lib/ringproxy/ringproxy.db

# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/ringproxy
VOLUME /var/lib/ringproxy
EXPOSE 8080 8081

# Not /readyz: restarting the proxy does nothing for nodes that are down.
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client, os; port = os.environ['RINGPROXY_ADMIN__LISTEN'].rpartition(':')[2]; admin = http.client.HTTPConnection('127.0.0.1', int(port)); admin.request('GET', '/healthz'); raise SystemExit(admin.getresponse().status != 200)"]

ENTRYPOINT ["ringproxy"]
CMD ["serve"]
