# Copy env.example to .env, fill it in, then: docker compose up --build --detach
name: ragline

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-image: &image
  <<: *service
  build:
    context: ..
    dockerfile: infra/Dockerfile
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:?see env.example}
  init: true
  cap_drop: [ALL]

x-ragline: &ragline
  <<: *image
  stop_grace_period: 60s
  env_file:
    - path: sources.env # The sources' secrets, as RAGLINE_SOURCES__NAME__KEY.
      required: false
  environment:
    RAGLINE_CONFIG: /config/ragline.toml
    RAGLINE_LEDGER__URL: postgresql+psycopg://ragline:${POSTGRES_PASSWORD:?see env.example}@postgres/ragline
    RAGLINE_QDRANT__URL: http://qdrant:6333
    RAGLINE_QDRANT__API_KEY: ${QDRANT_API_KEY:?see env.example}
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: ragline:${PREFECT_PASSWORD:?see env.example}
  volumes:
    - ./config:/config:ro # A folder, since an editor replaces a file and its mount keeps the old one.
    - type: bind
      source: ${DOCUMENTS:?see env.example}
      target: /documents
      read_only: true
      bind: { create_host_path: false }
    - state:/state
    - cache:/cache
  depends_on:
    postgres: { condition: service_healthy }
    prefect: { condition: service_healthy }
    qdrant: { condition: service_healthy }

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 5
  start_period: 120s

services:
  qdrant:
    <<: *service
    image: qdrant/qdrant:v1.19.2
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_API_KEY:?see env.example}
      QDRANT__TELEMETRY_DISABLED: "true"
    ports: ["127.0.0.1:6333:6333"]
    volumes: ["qdrant:/qdrant/storage"]
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, ": > /dev/tcp/127.0.0.1/6333"] # The image has no HTTP client.

  postgres:
    <<: *service
    image: postgres:17.6
    environment:
      POSTGRES_USER: ragline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see env.example}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./postgres.sql:/docker-entrypoint-initdb.d/postgres.sql:ro
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ragline]

  prefect: # From Ragline's image, so that server and clients are always one version.
    <<: *image
    command: [prefect, --no-prompt, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://ragline:${POSTGRES_PASSWORD:?see env.example}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ragline:${PREFECT_PASSWORD:?see env.example}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
      PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD: P30D
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/ragline/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  server:
    <<: *ragline
    command: [ragline, serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *health
      start_period: 600s # The first start downloads and prepares the model.
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  scheduler:
    <<: *ragline
    command: [ragline, schedule]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "find /state/schedule.alive -mmin -1 | grep -q ."]

  # Whoever reaches these two can run code in them, so they publish no port.
  dask-scheduler:
    <<: *image
    profiles: [dask]
    command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    healthcheck: &dask-health
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  dask-worker: # It has no documents, no state and no secrets of its own.
    <<: *image
    profiles: [dask]
    command:
      [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "3", --memory-limit, "0",
       --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    environment:
      DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED: "False"
      DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL: 1s
    cpus: 2
    deploy: { replicas: 2 }
    volumes:
      - ./config:/config:ro # For the plugins beside the config.
      - /cache # Each has its own.
    depends_on:
      dask-scheduler: { condition: service_healthy }
    healthcheck: *dask-health

volumes:
  cache:
  postgres:
  qdrant:
  state:
