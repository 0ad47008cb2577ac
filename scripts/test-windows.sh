#!/usr/bin/env bash
# Cross-builds for Windows with MinGW. Then, under Wine, runs the C++ tests, and the demo and the
# tests of the loss in Windows' own Python and PyTorch. Arguments go to pytest, in place of those.
source "$(dirname "$0")/common.sh"
need "apt-get install g++-mingw-w64-x86-64-posix wine wine64" x86_64-w64-mingw32-g++-posix wine
folder=$PWD/build/windows
windows=$folder/python
version=3.11 # 3.12 crashes Wine 8.

python_environment "$folder/tools" $version cross
conda_environment "$windows" --platform win-64 python=$version
uv pip install --quiet --native-tls --target "$windows/Lib/site-packages" --only-binary :all: \
  --python-platform windows --python-version $version --group test \
  filetype imagecodecs netpbmfile OpenEXR simplejpeg tifffile

export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEPATH=$windows/Library/bin
# Wine's own C++ runtime is too old for PyTorch, and its OpenMP cannot set a thread's affinity.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1=n,b'
export KMP_AFFINITY=disabled
[[ -d $WINEPREFIX ]] || wine winecfg -v win10
wineserver --persistent=60 || true # One may be running still.

cross_configure "$folder/build" x86_64-w64-mingw32 -G Ninja -DHALOFUSE_PYTHON=ON \
  -DPython_EXECUTABLE="$folder/tools/bin/python" -DPython_INCLUDE_DIR="$windows/include" \
  -DPython_LIBRARY="$windows/libs/python${version/./}.lib"
cmake --build "$folder/build" --target halofuse_tests _core
for program in "$folder"/build/tests/cpp/*.exe; do wine "$program" --gtest_brief=1; done

# Under Wine, Python refuses standard streams that are files.
windows_python() { true | wine "$windows/python.exe" "$@" 2>&1 | cat; }

package=$windows/Lib/site-packages/halofuse
rm -rf "$package" && cp -R python/halofuse "$package"
cp "$folder"/build/bindings/_core.*.so "$package/_core.pyd" # It was named for the host's Python.
windows_python examples/recover_photograph.py --steps 20 --output build/windows/demo.png
(($#)) || set -- tests/ssim/test_{accuracy,autograd,loss_and_grad}.py tests/test_backends.py
windows_python -m pytest -q -p no:cacheprovider "$@"
