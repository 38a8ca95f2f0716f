# pgvector's image, with vamana_gpu added. Untested: no image has been built from this file.
#
#   docker build -t vamana_gpu .
#   docker run --gpus all -e POSTGRES_PASSWORD=secret vamana_gpu
ARG PG_MAJOR=18

FROM nvidia/cuda:13.0.0-devel-ubuntu22.04 AS toolkit

FROM pgvector/pgvector:pg${PG_MAJOR}-bookworm AS build
RUN apt-get update \
	&& apt-get install -y --no-install-recommends g++ make "postgresql-server-dev-$PG_MAJOR"
COPY --from=toolkit /usr/local/cuda-13.0 /usr/local/cuda
COPY . /source
RUN make -C /source -j "$(nproc)" install DESTDIR=/installed

# The engine holds CUDA's runtime, and NVIDIA's container toolkit brings the driver.
FROM pgvector/pgvector:pg${PG_MAJOR}-bookworm
COPY --from=build /installed /
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
