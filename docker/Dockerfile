# From the top of the checkout: docker build -f docker/Dockerfile -t rackwise .

FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY client client
COPY server server
RUN python -m venv /opt/rackwise \
    && /opt/rackwise/bin/pip install --no-cache-dir -c constraints.txt ".[kube]"

# For the `locust` profile of compose.yaml.
FROM build AS locust
RUN /opt/rackwise/bin/pip install --no-cache-dir -c constraints.txt locust
COPY loadtest loadtest
USER 10001:10001
ENTRYPOINT ["/opt/rackwise/bin/locust", "--locustfile", "loadtest/locustfile.py"]

# For the `etcd` profile of compose.yaml.
FROM debian:bookworm-slim AS etcd
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server etcd-client \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data
USER 10001:10001
ENTRYPOINT ["etcd", "--data-dir=/data/etcd"]

FROM python:3.11-slim-bookworm AS rackwise
RUN useradd --uid 10001 --no-create-home rackwise && install -d -o 10001 -g 10001 /data
COPY --from=build /opt/rackwise /opt/rackwise
# These addresses are beyond loopback, so the server starts only when it is also given
# --token-file, --tls-client-ca or --insecure.
ENV PATH=/opt/rackwise/bin:$PATH \
    RACKWISE_GRPC=0.0.0.0:7070 \
    RACKWISE_ADMIN=0.0.0.0:7080 \
    RACKWISE_STORE=sqlite:/data/rackwise.db
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 7070 7080
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7080); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["rackwise"]
CMD ["serve"]
