# From the top of the checkout:
#   docker build -f docker/Dockerfile --build-arg FLAVOR=cpu -t cairn:cpu .
#   docker build -f docker/Dockerfile --build-arg FLAVOR=cuda -t cairn:cuda .
# CUDA's libraries come with LibTorch. Run that image with --gpus all, on a driver for CUDA 13.0.
FROM mambaorg/micromamba:latest AS build
ARG FLAVOR=cpu
USER root
WORKDIR /opt/cairn
COPY . .
RUN scripts/build.sh "$FLAVOR" \
 && ".deps/$FLAVOR/bin/cmake" --install "build/$FLAVOR" --prefix /opt/install

FROM debian:12-slim
ARG FLAVOR=cpu
# The program finds its libraries where it was built.
COPY --from=build /opt/cairn/.deps/$FLAVOR /opt/cairn/.deps/$FLAVOR
COPY --from=build /opt/install /usr/local
COPY data /work/data
COPY configs /work/configs
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /work
ENTRYPOINT ["cairn"]
