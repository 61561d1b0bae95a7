# Builds /opt/ceteris/framework, a folder that runs read-only in any glibc image.
# The context is this folder's files, one framework's files and ca-bundle.crt, side by side.
ARG BASE
FROM $BASE AS build

WORKDIR /build
COPY ca-bundle.crt build-tools.txt ./
# The host's bundle may be empty, so it adds to Debian's instead of replacing it.
ENV SSL_CERT_FILE=/build/trusted.crt \
    PIP_CERT=/build/trusted.crt \
    NODE_EXTRA_CA_CERTS=/build/trusted.crt
RUN cat /etc/ssl/certs/ca-certificates.crt ca-bundle.crt > trusted.crt \
    && python3 -m venv tools \
    && tools/bin/pip install --quiet --no-cache-dir --requirement build-tools.txt

COPY conda_forge.py install.sh runtime.txt ./
RUN sh install.sh runtime

# A framework has one kind of lock. A pattern may match nothing while another source exists.
COPY runtime.txt requirements*.txt package*.json ./
RUN sh install.sh packages

COPY adapter* ceteris.py run ./
RUN sh install.sh adapter

FROM scratch
COPY --from=build /opt/ceteris/framework /opt/ceteris/framework
