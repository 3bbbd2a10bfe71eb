# A three-node NATS cluster and one container for each service, with the mock as
# the provider. See docs/operating.md. The default passwords are public, so the
# caller serves a route with a key only once you have set your own in .env.
name: llmbus

x-hardened: &hardened
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-nats: &nats
  <<: *hardened
  image: nats:2.15.3-alpine
  command: [nats-server, --config, /etc/nats/cluster.conf]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
    interval: 2s
    retries: 15
    start_period: 5m
  stop_grace_period: 30s

x-nats-files: &nats-files ./deploy/nats:/etc/nats:ro

# NATS reads a variable as configuration text, so strings keep their quotes.
x-nats-environment: &nats-environment
  CLIENT_LISTEN: '"0.0.0.0:4222"'
  ROUTE_LISTEN: '"0.0.0.0:6222"'
  MONITOR_LISTEN: '"127.0.0.1:8222"'
  # A new volume takes the mode of the image's folder, and this one needs no root.
  STORE_DIR: '"/var/tmp"'
  ROUTES: >-
    ["nats://route:${ROUTE_PASSWORD:-local-route}@nats-1:6222",
    "nats://route:${ROUTE_PASSWORD:-local-route}@nats-2:6222",
    "nats://route:${ROUTE_PASSWORD:-local-route}@nats-3:6222"]
  ROUTE_PASSWORD: '"${ROUTE_PASSWORD:-local-route}"'
  ADMIN_PASSWORD: '"${ADMIN_PASSWORD:-local-admin}"'
  AGENT_PASSWORD: '"${AGENT_PASSWORD:-local-agent}"'
  WORKER_PASSWORD: '"${WORKER_PASSWORD:-local-worker}"'
  TOOL_PASSWORD: '"${TOOL_PASSWORD:-local-tool}"'
  APPROVER_PASSWORD: '"${APPROVER_PASSWORD:-local-approver}"'
  OBSERVER_PASSWORD: '"${OBSERVER_PASSWORD:-local-observer}"'
  CALLER_PASSWORD: '"${CALLER_PASSWORD:-local-caller}"'
  ASSEMBLER_PASSWORD: '"${ASSEMBLER_PASSWORD:-local-assembler}"'
  RETRIER_PASSWORD: '"${RETRIER_PASSWORD:-local-retrier}"'
  RECORDER_PASSWORD: '"${RECORDER_PASSWORD:-local-recorder}"'
  REPLAYER_PASSWORD: '"${REPLAYER_PASSWORD:-local-replayer}"'
  GATEWAY_PASSWORD: '"${GATEWAY_PASSWORD:-local-gateway}"'

x-llmbus: &llmbus
  <<: *hardened
  build: .
  volumes: [&llmbus-config "./deploy/llmbus.yaml:/etc/llmbus.yaml:ro"]
  healthcheck:
    test: [CMD, llmbus, health]
    interval: 5s
    retries: 3
    start_period: 1m
  # Longer than serve's --drain and the storing that follows it.
  stop_grace_period: 40s
  depends_on:
    provision: {condition: service_completed_successfully}

x-llmbus-environment: &llmbus-environment
  LLMBUS_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
  LLMBUS_CONFIG: /etc/llmbus.yaml
  LLMBUS_HEALTH: 127.0.0.1:8081
  LLMBUS_DRAIN: 25s

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-1}
    volumes: [*nats-files, "nats-1:/var/tmp"]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-2}
    volumes: [*nats-files, "nats-2:/var/tmp"]
    ports: ["127.0.0.1:4223:4222"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-3}
    volumes: [*nats-files, "nats-3:/var/tmp"]
    ports: ["127.0.0.1:4224:4222"]

  provision:
    <<: *llmbus
    command: [provision]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: admin
      LLMBUS_NATS_PASSWORD: ${ADMIN_PASSWORD:-local-admin}
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      nats-1: {condition: service_healthy}
      nats-2: {condition: service_healthy}
      nats-3: {condition: service_healthy}

  mock:
    <<: *llmbus
    command: [mock, --listen, "0.0.0.0:8000", --sequence, "${MOCK_SEQUENCE:-slow_success}", --repeat-last]
    environment:
      LLMBUS_HEALTH: 127.0.0.1:8000
    volumes: []
    depends_on: {}

  caller:
    <<: *llmbus
    command: [serve, --only, caller]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: caller
      LLMBUS_NATS_PASSWORD: ${CALLER_PASSWORD:-local-caller}
      # It learns whether each password is set, and not what it is.
      LLMBUS_KEYS_REQUIRE: >-
        LLMBUS_TOKEN=${LLMBUS_TOKEN:-}
        ROUTE_PASSWORD=${ROUTE_PASSWORD:+set}
        ADMIN_PASSWORD=${ADMIN_PASSWORD:+set}
        AGENT_PASSWORD=${AGENT_PASSWORD:+set}
        WORKER_PASSWORD=${WORKER_PASSWORD:+set}
        TOOL_PASSWORD=${TOOL_PASSWORD:+set}
        APPROVER_PASSWORD=${APPROVER_PASSWORD:+set}
        OBSERVER_PASSWORD=${OBSERVER_PASSWORD:+set}
        CALLER_PASSWORD=${CALLER_PASSWORD:+set}
        ASSEMBLER_PASSWORD=${ASSEMBLER_PASSWORD:+set}
        RETRIER_PASSWORD=${RETRIER_PASSWORD:+set}
        RECORDER_PASSWORD=${RECORDER_PASSWORD:+set}
        REPLAYER_PASSWORD=${REPLAYER_PASSWORD:+set}
        GATEWAY_PASSWORD=${GATEWAY_PASSWORD:+set}
      # Provider keys come from your shell or .env, and reach this container alone.
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      GEMINI_API_KEY:
      DEEPSEEK_API_KEY:
      OPENROUTER_API_KEY:

  assembler:
    <<: *llmbus
    command: [serve, --only, assembler]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: assembler
      LLMBUS_NATS_PASSWORD: ${ASSEMBLER_PASSWORD:-local-assembler}

  retrier:
    <<: *llmbus
    command: [serve, --only, retrier]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: retrier
      LLMBUS_NATS_PASSWORD: ${RETRIER_PASSWORD:-local-retrier}

  recorder:
    <<: *llmbus
    command: [serve, --only, recorder, --data, /data]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: recorder
      LLMBUS_NATS_PASSWORD: ${RECORDER_PASSWORD:-local-recorder}
    volumes: [*llmbus-config, "sessions:/data"]

  replayer:
    <<: *llmbus
    command: [serve, --only, replayer]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: replayer
      LLMBUS_NATS_PASSWORD: ${REPLAYER_PASSWORD:-local-replayer}

  # Idle unless storage.retention is set. No role may remove events, so it is the administrator.
  retention:
    <<: *llmbus
    command: [serve, --only, retention]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: admin
      LLMBUS_NATS_PASSWORD: ${ADMIN_PASSWORD:-local-admin}

  gateway:
    <<: *llmbus
    command: [serve, --only, gateway, --http, "0.0.0.0:8080"]
    environment:
      <<: *llmbus-environment
      LLMBUS_NATS_USER: gateway
      LLMBUS_NATS_PASSWORD: ${GATEWAY_PASSWORD:-local-gateway}
      LLMBUS_TOKEN: ${LLMBUS_TOKEN:-local-token}
    ports: ["127.0.0.1:8080:8080"]

volumes:
  nats-1:
  nats-2:
  nats-3:
  sessions:
