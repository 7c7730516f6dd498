# Sourced by the other shell scripts: enters the checkout and activates its virtual environment, created on first use.
cd "$(dirname "$0")/.."
python_version=$(cat .python-version)

# matches_version PYTHON: succeeds if that interpreter has the version in .python-version.
matches_version() {
    case "$("$1" --version 2>/dev/null)" in "Python $python_version".*) ;; *) return 1 ;; esac
}

if ! matches_version .venv/bin/python; then
    interpreter=
    for candidate in "${PYTHON:-}" "python$python_version" python3 "$(uv python find "$python_version" 2>/dev/null)"; do
        if matches_version "$candidate"; then interpreter=$candidate; break; fi
    done
    if [ -z "$interpreter" ]; then
        echo "Python $python_version is required: run 'uv python install $python_version', or set PYTHON to its path." >&2
        exit 1
    fi
    "$interpreter" -m venv --clear .venv
fi
PATH="$PWD/.venv/bin:$PATH"

# install_package EXTRAS: installs the package at the pinned versions, unless that was done since they last changed.
# EXTRAS is "", "test" or "test,lint", and an installation also satisfies the shorter ones.
install_package() {
    for stamp in ".venv/installed-$1"*; do
        if cat pyproject.toml constraints.txt | cmp -s - "$stamp"; then return; fi
    done
    echo "Installing hf-dann into .venv ..." >&2
    python -m pip install --quiet --constraint constraints.txt --editable ".${1:+[$1]}"
    cat pyproject.toml constraints.txt > ".venv/installed-$1"
}
