# Sourced by deploy/test and deploy/measure, from the repository's root.

# usage: need PROGRAM PACKAGE. Where there is an init system, Debian also starts the package's service.
need() {
    command -v "$1" >/dev/null && return
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "Install $1, which is in Debian's package $2." >&2
        exit 1
    fi
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "$2"
}

.ci/venv deploy conformance/requirements/common.txt deploy/tests/requirements.txt

if [ -z "${JITNEY:-}" ]; then
    cargo build --release --locked
    JITNEY=target/release/jitney
fi
JITNEY=$(realpath "$JITNEY")
export JITNEY PYTHONPATH=$PWD/conformance PATH=$PATH:/usr/sbin
