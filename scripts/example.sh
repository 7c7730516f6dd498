#!/bin/sh
# Train on the example book reviews for unlabelled kitchen reviews, then predict and score.
set -eu
. "$(dirname "$0")/environment.sh"
install_package ""
hf-dann train --source examples/books.csv --target examples/kitchen.csv --output runs/example --overwrite
hf-dann predict runs/example examples/kitchen_test.csv --output runs/example-predictions.csv
head -n 6 runs/example-predictions.csv
hf-dann evaluate runs/example examples/kitchen_test.csv
