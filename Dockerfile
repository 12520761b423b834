# docker build --tag holdfast .
# docs/deploy.md says how to run it, and what bubblewrap needs of a container.

FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked --bin holdfast && cp target/dist/holdfast /holdfast

FROM ghcr.io/astral-sh/uv:0.14.0 AS uv

# This is Debian 13 with a current Node, which many MCP servers need.
FROM node:24-trixie-slim
# Debian keeps only a package's newest version, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git netbase python3 python3-venv ripgrep tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/holdfast holdfast \
    && install -d -o holdfast -g holdfast -m 700 /var/lib/holdfast
COPY --from=uv /uv /uvx /usr/local/bin/
COPY --from=build /holdfast /usr/local/bin/holdfast

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# An agent.yaml and a holdfast.toml that are put here are found.
WORKDIR /etc/holdfast
ENV HOLDFAST_DATA_DIR=/var/lib/holdfast/data HOLDFAST_LISTEN=0.0.0.0:8080
VOLUME /var/lib/holdfast
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8080/readyz"]

# PID 1 inherits orphans, such as an MCP server's children, and Holdfast reaps only its own. Tini passes SIGTERM to the
# server alone, so commands run on through a drain.
ENTRYPOINT ["tini", "--", "holdfast"]
CMD ["serve"]
