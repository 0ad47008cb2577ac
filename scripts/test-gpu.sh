#!/usr/bin/env bash
# Runs the suite on an NVIDIA GPU, in each of these MODES at once:
#
#   plain                  as it is
#   memcheck, racecheck    under compute-sanitizer
#   64kb, 99kb             with a block's shared memory capped at a Turing's, and a later GeForce's
#
# Most of the time goes to compiling, until build/kernel-cache is filled. With COVERING=1 only a few
# cases of each test run, and those for the CPU do not.
#
# Arguments go to pytest. PYTHON names an interpreter that has halofuse and the test dependencies.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

export HALOFUSE_TEST_BACKENDS=cuda OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
read -ra modes <<<"${MODES:-plain memcheck racecheck 64kb 99kb}"
shards=${SHARDS:-$((($(getconf _NPROCESSORS_ONLN) - 1) / ${#modes[@]} + 1))}
pytest=("${PYTHON:-python3}" -m pytest -q --tb=short -p no:cacheprovider -m "not compilers" "$@")
if [[ ${COVERING:-} ]]; then
  export HALOFUSE_TEST_CASES=${HALOFUSE_TEST_CASES:-3} HALOFUSE_TEST_EXAMPLES=${HALOFUSE_TEST_EXAMPLES:-4}
  pytest+=(-k "cuda or hip" -m "not large and not compilers")
fi
# Ours have plain names, which start with their operator's or their schedule's.
kernels="^($(cd src/ops && printf '%s|' *)ssim|volume|units)"

plain() {
  "${pytest[@]}"
}

# Without torch's cache each tensor is its own allocation, so memcheck sees every overrun; graphs
# and memory statistics need that cache, though.
sanitize() {
  HALOFUSE_TEST_EXAMPLES=${HALOFUSE_TEST_EXAMPLES:-25} compute-sanitizer --tool "$@" --error-exitcode 1 --print-limit 10 \
    --report-api-errors no --kernel-name "regex=$kernels" \
    "${pytest[@]}" -m "not large" -k "cuda and not graph and not memory and not side_stream"
}
memcheck() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 sanitize memcheck
}
racecheck() {
  PYTHONPATH=tests${PYTHONPATH:+:$PYTHONPATH} PYTEST_PLUGINS=support.widened_products \
    sanitize racecheck
}

64kb() {
  HALOFUSE_CUDA_SHARED_KB=64 "${pytest[@]}" -m "not large" -k cuda
}
99kb() {
  HALOFUSE_CUDA_SHARED_KB=99 "${pytest[@]}" -m "not large" -k cuda
}

# compute-sanitizer cannot follow pytest-xdist's workers, so each shard is a process of its own.
runs=()
for mode in "${modes[@]}"; do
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
