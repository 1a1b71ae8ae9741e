# The claim-check command.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --features cli --root /installed

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/*
# By number, so that Kubernetes can tell that it is not root.
USER 65534
COPY --from=build /installed/bin/claim-check /usr/local/bin/
ENTRYPOINT ["claim-check"]
