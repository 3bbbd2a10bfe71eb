FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/llmbus ./cmd/llmbus \
    && mkdir /out/empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/llmbus /usr/local/bin/llmbus
# A new volume on /data takes this owner.
COPY --from=build --chown=65532:65532 /out/empty /data
COPY --from=build --chown=65532:65532 /out/empty /tmp
USER 65532:65532
ENV PATH=/usr/local/bin LLMBUS_DATA=/data LLMBUS_HEALTH=127.0.0.1:8081
# A published port needs a listener beyond loopback, and so a token: LLMBUS_TOKEN, or one generated in /data.
ENV LLMBUS_NATS_LISTEN=0.0.0.0:4222 LLMBUS_HTTP=0.0.0.0:4280 LLMBUS_AUTH=token XDG_CONFIG_HOME=/data/config
# `docker stop` kills after 10 s.
ENV LLMBUS_DRAIN=5s
EXPOSE 4222 4280
HEALTHCHECK --interval=5s --start-period=1m CMD ["llmbus", "health"]
ENTRYPOINT ["llmbus"]
CMD ["serve"]
