# shellcheck shell=bash
# Sourced, in the repository's root, by the scripts that install locked tools under target/tools/.

tools=$PWD/target/tools/lint
export PYTHONDONTWRITEBYTECODE=1

# ensure FOLDER INSTALLER INPUT...: fills FOLDER afresh when the inputs or the installers change.
ensure() {
    local folder=$1 installer=$2 stamp
    shift 2
    stamp=$({ echo "$folder" && cat scripts/{lint,tools.sh} "$@"; } | sha256sum)
    [[ -f $folder/.stamp && $(<"$folder/.stamp") == "$stamp" ]] && return
    echo "installing ${folder#"$PWD/"}" >&2
    rm -rf "$folder"
    mkdir -p "$folder"
    "$installer" "$folder" "$@"
    echo "$stamp" >"$folder/.stamp"
}

install_build_tools() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check -r "$2"
}

install_runtime() {
    "$tools/build/bin/python" images/framework/conda_forge.py install "$2" "$1"
}

# ensure_conda FOLDER LOCK
ensure_conda() {
    ensure "$tools/build" install_build_tools images/framework/build-tools.txt
    ensure "$1" install_runtime "$2"
}
