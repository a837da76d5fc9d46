# Copy .env.example to .env and fill it in. Then: docker compose up --detach --scale worker=4
name: evalfleet

x-evalfleet: &evalfleet
  build: {context: .., dockerfile: deploy/Dockerfile}
  volumes: ["${PROJECT:-./project}:/app:ro"]
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-probe: &probe {interval: 15s, timeout: 10s, retries: 3, start_period: 30s}

services:
  serve:
    <<: *evalfleet
    command: [serve, nightly.yaml, --host, 0.0.0.0, --port, "8000"]
    environment:
      EVALFLEET_DB: postgresql://evalfleet@postgres:5432/evalfleet
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      EVALFLEET_REDIS_URL: *redis-url
      EVALFLEET_TOKEN: ${EVALFLEET_TOKEN:?set it in .env}
      # Passed on if they are set. Add each variable that your experiment files name.
      EVALFLEET_PUBLIC_URL:
      SLACK_WEBHOOK:
      OPENAI_BASE_URL:
      MODEL:
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 45s
    healthcheck:
      <<: *probe
      test: [CMD, python, -m, evalfleet_worker.health, "8000"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  worker:
    <<: *evalfleet
    command: [worker, --concurrency, "100", --grace, "110", --health-port, "8001"]
    environment:
      EVALFLEET_REDIS_URL: *redis-url
      # Only workers hold the providers' keys. Add each that your models name.
      OPENAI_API_KEY:
    stop_grace_period: 120s
    healthcheck:
      <<: *probe
      test: [CMD, python, -m, evalfleet_worker.health, "8001"]
    depends_on:
      redis: {condition: service_healthy}

  redis:
    image: redis:7
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?set it in .env}", --appendonly, "yes", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck: {test: [CMD-SHELL, "redis-cli ping | grep -q PONG"], interval: 5s, retries: 12}

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: evalfleet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    # Over TCP, since the server that sets a new database up listens only on its socket.
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, evalfleet], interval: 5s, retries: 12}

volumes:
  postgres:
  redis:
