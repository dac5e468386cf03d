# A queue, and workers that each have a clone and an agent directory of their own. See cluster.md.
#   QUEUE_PASSWORD=… REPOSITORY=https://… ANTHROPIC_API_KEY=… docker compose -f docs/compose.yaml up --scale worker=4
# The password goes into a URL, so keep it to letters and digits: `openssl rand -hex 24` makes one.
services:
  queue:
    image: valkey/valkey:9
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${QUEUE_PASSWORD:?}"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["queue:/data"]
    restart: unless-stopped

  worker:
    build:
      context: ..
      dockerfile_inline: |
        FROM node:24
        COPY . /opt/pi-subagent-pool
        RUN cd /opt/pi-subagent-pool && npm ci && npm link
        USER node
        WORKDIR /home/node
    command: [sh, -c, '{ test -d project || git clone "$$REPOSITORY" project; } && cd project && exec subagents worker']
    environment:
      SUBAGENTS_QUEUE: redis://:${QUEUE_PASSWORD:?}@queue:6379
      REPOSITORY: ${REPOSITORY:?}
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    init: true
    stop_grace_period: 20s
    depends_on: [queue]
    restart: unless-stopped

volumes:
  queue:
