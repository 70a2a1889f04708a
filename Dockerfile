# An image in which every command has an RDMA device:
#
#   docker build -t anyverbs .
#   docker run --rm anyverbs ibv_devinfo
FROM debian:12 AS build
COPY . /anyverbs
WORKDIR /anyverbs
RUN apt-get update && apt-get install -y --no-install-recommends make && make package

FROM debian:12-slim
COPY --from=build /anyverbs/build/packages/*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends /tmp/*.deb ibverbs-utils perftest rdmacm-utils \
 && rm -rf /tmp/*.deb /var/lib/apt/lists/*
ENTRYPOINT ["anyverbs", "run"]
CMD ["bash"]
