#!/usr/bin/env bash
# Installs the committed project from a wheel and from a git URL, and runs a job with each from
# outside the checkout. The argument is a Python that already has the dependencies.
set -euo pipefail
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$checkout/configs" .

"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
for source in wheels/*.whl "git+file://$checkout"; do
    rm -rf site out
    "$python" -m pip install --quiet --no-deps --target site "$source"
    export PYTHONPATH=$scratch/site
    "$python" -c "import os, pipeline; assert pipeline.__file__.startswith(os.environ['PYTHONPATH'])"
    "$python" site/bin/kde-pipeline run configs/flight_delays.yaml --no-prefect
    test -s out/flight_delays/latest/density.png
done
