#!/bin/sh
# From a CSV to ./router, an int8 export that abstains on the tenth of the texts that it is least sure of.
#   sh build.sh DATA.csv [more flags of `rungway run`]
set -eu

result=$(rungway run --model sentence-transformers/all-MiniLM-L6-v2 --rungs classical-floor,frozen-probe \
    --max-abstain 0.1 --json "$@")
model=$(printf '%s' "$result" | python -c 'import json, sys; print(json.load(sys.stdin)["ship"]["model_dir"])')
rungway export "$model" --format onnx-int8 --out router
