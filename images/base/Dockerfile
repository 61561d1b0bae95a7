# The default sandbox for tool tasks, and the builder for frameworks.
ARG DEBIAN
FROM $DEBIAN

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates curl python3 python3-venv \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
