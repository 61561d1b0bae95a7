# The default image of coding tasks.
ARG BASE
FROM $BASE

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        git procps python-is-python3 python3-pip python3-pytest \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# The image is the virtual environment.
ENV PIP_BREAK_SYSTEM_PACKAGES=1
