#!/usr/bin/env bash
# Builds one wheel, and runs the CPU suite on it under the oldest and the newest torch.
# Arguments go to pytest. TORCH lists other requirements to try, such as "torch==2.7.1 torch==2.9.*".
# PYTHON must be one for which they are all built: 3.10 to 3.12 for torch 2.4.
set -euf -o pipefail
cd "$(dirname "$0")/.."
folder=$PWD/build/torch-versions
export HALOFUSE_TEST_BACKENDS=${HALOFUSE_TEST_BACKENDS:-cpu}
unset PYTHONPATH

# Environments are kept between runs, because each holds gigabytes.
environment() {
  python=$folder/${1//[^[:alnum:].]/_}/bin/python
  [[ -x $python ]] || "${PYTHON:-python3}" -m venv "${python%/bin/python}"
  "$python" -m pip install --quiet 'pip>=25.1'
}

environment builder
rm -rf "$folder/wheel"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$folder/wheel" -Cbuild-dir="$folder/core" .
wheel=$(find "$folder/wheel" -name '*.whl')

status=0
for requirement in ${TORCH:-torch==2.4.0 torch}; do
  environment "$requirement"
  "$python" -m pip install --quiet --no-compile --upgrade "$requirement" --group test "$wheel"
  "$python" -m pip install --quiet --force-reinstall --no-deps "$wheel"
  "$python" -c 'import torch; print("Testing on torch", torch.__version__)'
  "$python" -m pytest -q -n auto --maxprocesses 8 "$@" || status=1
done
exit "$status"
