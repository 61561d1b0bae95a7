# shellcheck shell=bash
# Sourced by the other scripts. Installs and starts only what is missing, and says so first.

fail() {
    echo "error: $*" >&2
    exit 1
}

# announce WHAT: goes ahead for root and in CI, and asks anyone else.
announce() {
    echo "This will $1." >&2
    [[ $EUID -eq 0 || ${CI:-} == true ]] && return
    local answer=
    [[ -t 0 ]] && read -r -p "Go ahead? [y/N] " answer
    [[ $answer == [yY]* ]] || fail "not done; do that yourself, or run this in a terminal and answer y"
}

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

has() {
    command -v "$1" >/dev/null
}

install_packages() {
    has apt-get || fail "install these with your package manager, then run this again: $*"
    announce "install these packages with apt-get: $*"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

ensure_rust() {
    [[ $(uname -s) == Linux ]] || fail "Ceteris runs on Linux only"
    has cc || install_packages gcc libc6-dev
    has git || install_packages git
    PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    has cargo && return
    has curl || install_packages curl ca-certificates
    announce "install Rust in your home folder with rustup"
    curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
}

ensure_linters() {
    has shellcheck || install_packages shellcheck
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3 python3-venv
    cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 && return
    announce "add rustfmt and clippy to your Rust toolchain"
    rustup component add rustfmt clippy
}

ensure_browser() {
    has chromium || has chromium-browser || has google-chrome || install_packages chromium
}

ensure_qemu() {
    local PATH=$PATH:/usr/sbin:/sbin
    has qemu-system-x86_64 && has sqfstar && has mke2fs && has setpriv && return
    install_packages qemu-system-x86 squashfs-tools e2fsprogs util-linux
}

engine_answers() {
    docker version >/dev/null 2>&1
}

engine_is_running() {
    grep -qsx dockerd /proc/[0-9]*/comm
}

start_engine() {
    PATH=$PATH:/usr/sbin:/sbin
    has dockerd || install_packages docker.io iptables
    engine_is_running && return
    if [[ -d /run/systemd/system ]]; then
        announce "start the Docker engine with systemctl"
        as_root systemctl start docker
        return
    fi
    announce "start dockerd in the background, logging to /var/log/dockerd.log"
    # No engine runs, so these are stale, and their process ids may now be someone else's.
    as_root rm -f /run/docker.pid /run/docker/containerd/containerd.pid
    # Sandboxes have no network, so the engine need not touch the host's routing or firewall.
    as_root setsid --fork sh -c 'exec dockerd --bridge=none --iptables=false --ip-forward=false \
        --ip-masq=false </dev/null >>/var/log/dockerd.log 2>&1'
}

# Called with the script's own arguments, in case it has to start again in the docker group.
ensure_engine() {
    if ! engine_answers; then
        if [[ -n ${DOCKER_HOST:-}${DOCKER_CONTEXT:-} || $(docker context show 2>/dev/null || echo default) != default ]]; then
            fail "the Docker engine that you configured does not answer, or the docker command is missing"
        fi
        local socket=/var/run/docker.sock
        if engine_is_running; then
            has docker || fail "an engine is running; install the docker command, then run this again"
        else
            start_engine
        fi
        for _ in $(seq 120); do
            engine_answers && break
            if [[ -S $socket && ! -w $socket ]]; then
                [[ $(id -gn) != docker ]] || fail "the docker group may not use $socket; check its permissions"
                announce "add $(id -un) to the docker group, whose members can act as root"
                as_root usermod -aG docker "$(id -un)"
                exec sg docker -c "$(printf '%q ' "$root/scripts/$(basename "$0")" "$@")"
            fi
            sleep 0.5
        done
        engine_answers || fail "the Docker engine does not answer; see its log, such as /var/log/dockerd.log"
    fi
    # Where no registry answers, the base image is bootstrapped from Debian's packages.
    has mmdebstrap || [[ -n $(docker images -q ceteris/base) ]] ||
        docker pull -q debian:bookworm-slim >/dev/null 2>&1 || install_packages mmdebstrap debian-archive-keyring
}

# CETERIS_PROFILE=dev spares the wait for an optimised build.
build_release() {
    local profile=${CETERIS_PROFILE:-release}
    cargo build --locked --profile "$profile" --bin orchestrator --bin judge
    PATH=${CARGO_TARGET_DIR:-$root/target}/${profile/#dev/debug}:$PATH
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root" || exit
