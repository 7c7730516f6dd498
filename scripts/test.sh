#!/bin/sh
# Run the tests. Arguments go to pytest.
set -eu
. "$(dirname "$0")/environment.sh"
install_package test
exec python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
