# The RabbitMQ RPC example, with its traces at http://localhost:16686. From the repository's root:
#   docker compose -f examples/compose.yaml up --build
services:
  rabbitmq:
    image: rabbitmq:4
    environment: { RABBITMQ_DEFAULT_USER: example, RABBITMQ_DEFAULT_PASS: example }
    healthcheck:
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 3s
      retries: 40
  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    ports: ["127.0.0.1:16686:16686"]
  subscriber:
    build: ..
    volumes: ["./rabbitmq-rpc/config.jsonnet:/etc/simplemq-subscriber/config.jsonnet:ro"]
    environment:
      RABBITMQ_URL: &broker amqp://example:example@rabbitmq/
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
    stop_grace_period: 5m30s
    depends_on: { rabbitmq: { condition: service_healthy } }
  client:
    build: { context: .., target: build }
    command: [go, run, ./examples/rabbitmq-rpc, -client-only]
    environment: { RABBITMQ_URL: *broker }
    depends_on: [subscriber]
