#!/usr/bin/env bash
# Runs the suite on an NVIDIA GPU: plainly, and under compute-sanitizer's memcheck and racecheck.
# Arguments go to pytest. PYTHON names an interpreter that has halofuse and the test dependencies.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

export HALOFUSE_TEST_BACKENDS=cuda OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
shards=${SHARDS:-$((($(getconf _NPROCESSORS_ONLN) + 1) / 4 + 1))}
pytest=("${PYTHON:-python3}" -m pytest -q --tb=short -p no:cacheprovider "$@")

plain() {
  "${pytest[@]}"
}

# Without torch's cache each tensor is its own allocation, so memcheck sees every overrun; graphs
# and memory statistics need that cache, though.
sanitize() {
  HALOFUSE_TEST_EXAMPLES=25 compute-sanitizer --tool "$@" --error-exitcode 1 --print-limit 10 \
    --report-api-errors no --kernel-name kns=halofuse \
    "${pytest[@]}" -m "not large" -k "cuda and not graph and not memory and not stream"
}
memcheck() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 sanitize memcheck
}
# Tracking asynchronous copies crashes CUDA 13.0's racecheck in some tests that call cuBLAS, even
# when it is told to check no kernel at all.
racecheck() {
  sanitize racecheck --racecheck-memcpy-async no
}

# compute-sanitizer cannot follow pytest-xdist's workers, so each shard is a process of its own.
runs=()
for mode in ${MODES:-plain memcheck racecheck}; do
  for ((shard = 0; shard < shards; ++shard)); do
    (HALOFUSE_TEST_SHARD=$shard/$shards "$mode" 2>&1 | sed -u "s/^/[$mode $shard] /") &
    runs+=($!)
  done
done

status=0
for run in "${runs[@]}"; do
  wait "$run" || status=1
done
exit "$status"
