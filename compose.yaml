# A cluster on one machine. docs/cluster.md says what to set, and how to add more GPU hosts.
name: kvdash

x-kvdash: &kvdash
  restart: unless-stopped
  environment:
    DATABASE_URL: postgres://kvdash:${KVDASH_PASSWORD:?Set it to letters and digits}@postgres/kvdash
    REDIS_URL: redis://:${KVDASH_PASSWORD}@redis:6379/0
    KVDASH_SECRET_KEY: ${KVDASH_SECRET_KEY:?Set it to a long random text}
    KVDASH_URL: ${KVDASH_URL:-http://127.0.0.1:8000}
    KVDASH_MODEL_FOLDERS: /models
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  web:
    <<: *kvdash
    build: {context: ., target: head}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${KVDASH_MODELS:-./models}:/models:ro"]

  beat:
    <<: *kvdash
    build: {context: ., target: head}
    command: [beat]
    healthcheck: {disable: true}

  worker:
    <<: *kvdash
    build: {context: ., target: worker}
    command: [worker, --name, "${KVDASH_WORKER_NAME:-gpu-1}"]
    volumes: ["worker:/data", "${KVDASH_MODELS:-./models}:/models:ro"]
    # NVML names processes as the host does. Without this, our own engines would count as other processes too.
    pid: host
    init: true
    # NCCL passes tensors between ranks through shared memory.
    shm_size: 8gb
    # Longer than the two minutes that engines get to finish their requests.
    stop_grace_period: 150s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: kvdash, POSTGRES_PASSWORD: "${KVDASH_PASSWORD}"}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, kvdash], interval: 2s, retries: 30}

  # It holds nothing that must last.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${KVDASH_PASSWORD}"]
    environment: {REDISCLI_AUTH: "${KVDASH_PASSWORD}"}
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s, retries: 30}

volumes:
  postgres:
  worker:
