FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -o /out/ \
    -ldflags "-s -w -X github.com/subscriber/subscriber/cli/slim.version=$VERSION" ./cmd/simplemq-subscriber

# Handlers are commands, so the image has a shell and the usual tools.
FROM debian:stable-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/* \
    && groupadd --system --gid 999 subscriber && useradd --system --uid 999 --gid 999 subscriber \
    && install -d -m 700 -o subscriber /var/lib/simplemq-subscriber
COPY --from=build /out/simplemq-subscriber /usr/bin/
# Kubernetes can check runAsNonRoot only against a number. Volumes keep it, so it must not change.
USER 999:999
ENV STATE_DIRECTORY=/var/lib/simplemq-subscriber SIMPLEMQ_SUBSCRIBER_CONFIG=/etc/simplemq-subscriber/config.jsonnet
VOLUME /var/lib/simplemq-subscriber
# tini reaps the children that commands leave behind.
ENTRYPOINT ["tini", "--", "simplemq-subscriber"]
