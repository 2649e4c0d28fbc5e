# Build from the repository's root, with --target cpu (the default) or --target gpu.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/jitney /usr/local/bin/

# ONNX Runtime comes through pip, which the final images do without.
FROM python:3.12-slim-bookworm AS installer
COPY --from=build /usr/local/bin/jitney /usr/local/bin/
ENV XDG_CACHE_HOME=/opt/cache

FROM installer AS cpu-runtime
RUN jitney runtime install

FROM installer AS gpu-runtime
RUN jitney runtime install --gpu

FROM nvidia/cuda:13.0.2-cudnn-runtime-ubuntu24.04 AS gpu
COPY --from=gpu-runtime /opt/cache /opt/cache
COPY --from=build /usr/local/bin/jitney /usr/local/bin/
# A device in config.pbtxt or the TOML file beats JITNEY_DEVICE=cuda:0.
# The driver's cache of compiled kernels must be writable too.
ENV XDG_CACHE_HOME=/opt/cache HF_HOME=/tmp/huggingface JITNEY_HOST=0.0.0.0 \
    JITNEY_DEVICE=cuda:0 CUDA_CACHE_PATH=/tmp/cuda
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["jitney"]
CMD ["serve", "/models"]

FROM debian:bookworm-slim AS cpu
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libstdc++6 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=cpu-runtime /opt/cache /opt/cache
COPY --from=build /usr/local/bin/jitney /usr/local/bin/
# Only /tmp need be writable.
ENV XDG_CACHE_HOME=/opt/cache HF_HOME=/tmp/huggingface JITNEY_HOST=0.0.0.0
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["jitney"]
CMD ["serve", "/models"]
