#!/bin/sh
# Run the tests on the lowest or the newest versions that pyproject.toml allows, in an environment under runs/.
# Usage: sh scripts/versions.sh lowest|newest [arguments for pytest]
set -eu
case "${1:-}" in
    lowest) resolution=lowest-direct ;;
    newest) resolution=highest ;;
    *) echo "Usage: $0 lowest|newest [arguments for pytest]" >&2; exit 2 ;;
esac
environment="runs/versions-$1"
shift
. "$(dirname "$0")/environment.sh"
python -m pip install --quiet uv
uv venv --quiet --clear --python .venv/bin/python "$environment"
uv pip install --quiet --python "$environment/bin/python" --resolution "$resolution" --editable ".[test]"
uv pip list --quiet --python "$environment/bin/python" | grep -iE '^(torch|transformers|accelerate|datasets|huggingface.hub) '
exec "$environment/bin/python" -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
