# For trying Rackwise on one machine. There is no authentication, so every port is published on
# loopback only. docs/operations.md explains the profiles.
name: rackwise

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-rackwise: &rackwise
  <<: *confined
  build: {context: ., dockerfile: docker/Dockerfile, target: rackwise}

x-replica: &replica
  <<: *rackwise
  profiles: [etcd]
  restart: unless-stopped
  environment:
    RACKWISE_STORE: etcd://etcd-1:2379,etcd-2:2379,etcd-3:2379/rackwise
  depends_on:
    etcd-1: {condition: service_healthy}
    etcd-2: {condition: service_healthy}
    etcd-3: {condition: service_healthy}

x-etcd: &etcd
  <<: *confined
  profiles: [etcd]
  restart: unless-stopped
  build: {context: ., dockerfile: docker/Dockerfile, target: etcd}
  environment:
    ETCD_INITIAL_CLUSTER: etcd-1=http://etcd-1:2380,etcd-2=http://etcd-2:2380,etcd-3=http://etcd-3:2380
    ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
    ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
    ETCD_PRE_VOTE: "true"
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 5s
    retries: 12

services:
  rackwise:
    <<: *rackwise
    restart: unless-stopped
    command: [serve, --insecure, --allowed-host=rackwise]
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7080:7080"]
    volumes: ["data:/data"]

  # Loads the example cluster, and ends.
  example:
    <<: *rackwise
    command: [demo, "--server=rackwise:7070"]
    healthcheck: {disable: true}
    depends_on:
      rackwise: {condition: service_healthy}

  prometheus:
    profiles: [prometheus]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./docker/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./docker/monitoring:/etc/prometheus/monitoring:ro
    depends_on: [rackwise]

  # The load test needs an empty server. This one forgets all when it stops.
  under-load:
    <<: *rackwise
    profiles: [locust]
    command: [serve, --insecure, --allowed-host=under-load, "--store=sqlite:/tmp/rackwise.db"]
    ports: ["127.0.0.1:7083:7080"]

  locust:
    <<: *confined
    profiles: [locust]
    build: {context: ., dockerfile: docker/Dockerfile, target: locust}
    command: [--headless, --only-summary, --users=12, --spawn-rate=12, --stop-timeout=60, --run-time=60s]
    environment:
      RACKWISE_SERVER: under-load:7070
      RACKWISE_ADMIN_URL: http://under-load:7080
    depends_on:
      under-load: {condition: service_healthy}

  # Each advertises the address by which clients on the host reach it.
  replica-1:
    <<: *replica
    command: [serve, --insecure, "--advertise=127.0.0.1:7071"]
    ports: ["127.0.0.1:7071:7070", "127.0.0.1:7081:7080"]

  replica-2:
    <<: *replica
    command: [serve, --insecure, "--advertise=127.0.0.1:7072"]
    ports: ["127.0.0.1:7072:7070", "127.0.0.1:7082:7080"]

  replicas-example:
    <<: *rackwise
    profiles: [etcd]
    command: [demo, "--server=replica-1:7070,replica-2:7070"]
    healthcheck: {disable: true}
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}

  etcd-1:
    <<: *etcd
    command:
      - --name=etcd-1
      - --advertise-client-urls=http://etcd-1:2379
      - --initial-advertise-peer-urls=http://etcd-1:2380
    volumes: ["etcd-1:/data"]

  etcd-2:
    <<: *etcd
    command:
      - --name=etcd-2
      - --advertise-client-urls=http://etcd-2:2379
      - --initial-advertise-peer-urls=http://etcd-2:2380
    volumes: ["etcd-2:/data"]

  etcd-3:
    <<: *etcd
    command:
      - --name=etcd-3
      - --advertise-client-urls=http://etcd-3:2379
      - --initial-advertise-peer-urls=http://etcd-3:2380
    volumes: ["etcd-3:/data"]

volumes:
  data:
  etcd-1:
  etcd-2:
  etcd-3:
