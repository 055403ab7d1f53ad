# From the root of the checkout:
#   docker build --file lease-sidecar/deploy/Dockerfile --tag registry.example/lease-sidecar:1 .
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUN_IMAGE=gcr.io/distroless/cc-debian12

FROM $BUILD_IMAGE AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /leasehold
COPY . .
RUN cargo build --locked --release --package lease-sidecar --features etcd,kubernetes,redis,zookeeper-tls

FROM $RUN_IMAGE
COPY --from=build /leasehold/target/release/lease-sidecar /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/lease-sidecar"]
