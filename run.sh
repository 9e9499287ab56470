#!/usr/bin/env bash
# ./run.sh              set up, then train the gray LeNet
# ./run.sh test [...]   set up, then run the tests
# ./run.sh setup        only set up, with the tools for the tests
# ./run.sh COMMAND ...  set up, then pass through to `tsr`; try --help
#
# uv installs everything in .venv beside this file, on the Python that .python-version names, which
# it fetches if need be. $PYTHON chooses the interpreter.
set -euo pipefail

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv
version=$(tr -d '[:space:]' <"$root/.python-version")

fail() {
    echo "run.sh: $*" >&2
    exit 1
}

# What tells one interpreter from another. Nothing, unless it runs and has the right version.
identify() {
    "$1" -I -S -c 'import os, sys
if sys.version.startswith(sys.argv[1] + "."):
    print(os.path.realpath(sys.executable), sys.version)' "$version" 2>/dev/null || true
}

# Sets $uv to the user's, or else to a copy that any Python's pip fetches.
find_uv() {
    local home=$root/.venv-uv python
    for uv in "$(command -v uv || true)" "$home/bin/uv"; do
        "$uv" --version &>/dev/null && return
    done
    echo "Fetching uv into $home." >&2
    for python in ${PYTHON:+"$PYTHON"} python3 python "python$version"; do
        (
            cd / # in the checkout, pyenv would insist on .python-version
            rm -rf "$home"
            if "$python" -m pip --version &>/dev/null; then
                "$python" -m pip install --quiet --target "$home" uv
            else
                "$python" -m venv "$home" &>/dev/null && "$home/bin/pip" install --quiet uv
            fi
        ) >&2 && return
    done
    fail "cannot fetch uv with pip. Check the network, or install uv: https://docs.astral.sh/uv/"
}

# The old environment stays until there is an interpreter for a new one.
make_venv() {
    local python=${PYTHON:-$version}
    "$uv" python find --system "$python" &>/dev/null || "$uv" python install --no-bin "$version" ||
        fail "Python $version is needed, and uv cannot fetch it. Install it, or name it in \$PYTHON."
    rm -rf "$venv"
    "$uv" venv --quiet --seed --python "$python" "$venv" >&2
}

# Installs the checkout, for `use` or for `dev` as well, unless that was done for these requirements.
install() {
    local has expected chosen="" extras=export,tensorboard requirements
    has=$(identify "$venv/bin/python")
    if [[ -n ${PYTHON-} ]]; then
        chosen=$(identify "$PYTHON")
        [[ -n $chosen ]] || fail "\$PYTHON is $PYTHON, but Python $version is needed."
    fi
    expected="$root ${chosen:-$has}"
    requirements=$(cat "$root/pyproject.toml" "$root/requirements.txt" | cksum)
    local made_for=$venv/made-for installed=$venv/installed-$1
    if [[ -z $has || $expected != "$root $has" || (-f $made_for && $(<"$made_for") != "$expected") ]]; then
        echo "Making $venv on Python $version." >&2
        find_uv
        make_venv
    elif [[ -f $installed && $(<"$installed") == "$requirements" ]]; then
        return
    else
        find_uv
    fi
    echo "$root $(identify "$venv/bin/python")" >"$made_for"
    echo "Installing into $venv. This takes about a minute, once." >&2
    [[ $1 == dev ]] && extras+=,gather,osm,ray,dev
    (cd "$root" && "$uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" \
        --editable ".[$extras]") >&2
    "$venv/bin/python" -m compileall -qq "$root/tsr_jax" || true
    echo "$requirements" | tee "$venv/installed-use" >"$installed"
}

case ${1-} in
"")
    install use
    "$venv/bin/tsr" train --flagfile="$root/experiments/lenet.flags" --drawn_if_offline
    printf '\nFor a far more accurate model, run:\n  %s\n' "$0 train --flagfile=fast" >&2
    ;;
setup)
    install dev
    ;;
test)
    install dev
    cd "$root"
    exec "$venv/bin/python" -m pytest "${@:2}"
    ;;
*)
    install use
    exec "$venv/bin/tsr" "$@"
    ;;
esac
