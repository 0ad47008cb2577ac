# A project of its own, which can take both libraries from Python's packages:
#
#   cmake -S examples/libtorch -B build/libtorch -DCMAKE_PREFIX_PATH="$(python -c \
#     'import halofuse, torch; print(halofuse.cmake_prefix_path, torch.utils.cmake_prefix_path, sep=";")')"
cmake_minimum_required(VERSION 3.24)
project(halofuse_libtorch_example LANGUAGES CXX)

find_package(Torch REQUIRED)
find_package(halofuse 0.2 REQUIRED)

add_executable(fit_image fit_image.cpp)
target_link_libraries(fit_image PRIVATE halofuse::halofuse ${TORCH_LIBRARIES})
