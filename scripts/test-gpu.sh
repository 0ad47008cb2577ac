#!/usr/bin/env bash
# Runs the suite on an NVIDIA GPU: plainly, and under compute-sanitizer's memcheck and racecheck.
# Arguments go to pytest. PYTHON names an interpreter that has halofuse and the test dependencies.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

export HALOFUSE_TEST_BACKENDS=cuda OMP_NUM_THREADS=1
cores=$(getconf _NPROCESSORS_ONLN)
pytest=("${PYTHON:-python3}" -m pytest -q --tb=short -n "${WORKERS:-$((cores / 3 + 1))}" "$@")

# Without torch's cache each tensor is its own allocation, so memcheck sees every overrun; graphs
# and memory statistics need that cache, though.
sanitize() {
  HALOFUSE_TEST_EXAMPLES=25 PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer --tool "$1" --error-exitcode 1 --target-processes all --print-limit 10 \
    --report-api-errors no --kernel-name kns=halofuse \
    "${pytest[@]}" -m "not large" -k "not graph and not memory and not stream"
}

labelled() {
  "${@:2}" 2>&1 | sed -u "s/^/[$1] /"
}

labelled plain "${pytest[@]}" &
runs=($!)
for tool in memcheck racecheck; do
  labelled "$tool" sanitize "$tool" &
  runs+=($!)
done

status=0
for run in "${runs[@]}"; do
  wait "$run" || status=1
done
exit "$status"
