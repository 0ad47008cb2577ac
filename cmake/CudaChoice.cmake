# What to build for, given an nvcc and the GPUs present, or why to build nothing. The choice only
# runs nvcc and nvidia-smi, so tests/install/ can try it on any machine.

# "8.6;9.0+PTX" or "8.6 9.0a", as in TORCH_CUDA_ARCH_LIST and nvidia-smi, to CMake's names. Named
# generations such as "Ampere" are refused rather than guessed at.
function(halofuse_parse_capabilities text result)
  string(REGEX REPLACE "[ ,\r\n]+" ";" entries "${text}")
  set(architectures "")
  foreach(entry IN LISTS entries)
    if(entry MATCHES "^([0-9]+)\\.([0-9])[af]?\\+PTX$")
      list(APPEND architectures "${CMAKE_MATCH_1}${CMAKE_MATCH_2}")
    elseif(entry MATCHES "^([0-9]+)\\.([0-9])[af]?$")
      list(APPEND architectures "${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real")
    elseif(NOT entry STREQUAL "")
      message(FATAL_ERROR "Expected compute capabilities such as \"8.6;9.0+PTX\"; got \"${entry}\"")
    endif()
  endforeach()
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()

# One line for each GPU; nothing if there is none, or the driver does not know the field.
function(halofuse_query_gpus field result)
  find_program(halofuse_smi nvidia-smi NO_CACHE)
  execute_process(COMMAND ${halofuse_smi} --query-gpu=${field} --format=csv,noheader
                  OUTPUT_VARIABLE listing RESULT_VARIABLE status ERROR_QUIET
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0 OR NOT listing MATCHES "^[0-9.\r\n]+$")
    set(listing "")
  endif()
  set(${result} "${listing}" PARENT_SCOPE)
endfunction()

# The nearest that an nvcc, which has the architectures `known`, can make for each of `wanted`. It
# makes PTX for one that is newer than itself, and the driver compiles that.
function(halofuse_nearest_architectures wanted known result)
  set(architectures "")
  foreach(entry IN LISTS wanted)
    string(REPLACE "-real" "" number ${entry})
    set(nearest "")
    foreach(candidate IN LISTS known)
      if(candidate EQUAL number)
        set(nearest ${entry})
      elseif(candidate LESS number)
        set(nearest ${candidate})
      endif()
    endforeach()
    if(NOT nearest)
      message(WARNING "halofuse cannot be built for sm_${number} with this nvcc; leaving it out")
    endif()
    list(APPEND architectures ${nearest})
  endforeach()
  # A plain number means machine code and PTX, so it covers the same number with "-real".
  foreach(entry IN LISTS architectures)
    list(REMOVE_ITEM architectures ${entry}-real)
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()

# Sets `obstacle`, to a reason and a remedy or to nothing. Unless `chooses` is off it also sets
# `architectures`, to those of TORCH_CUDA_ARCH_LIST, or of the GPUs present, or else one for each
# family of GPUs that can share machine code.
function(halofuse_choose_architectures nvcc chooses architectures obstacle)
  set(${obstacle} "" PARENT_SCOPE)
  macro(halofuse_give_up)
    string(CONCAT reason ${ARGV})
    set(${obstacle} "${reason}" PARENT_SCOPE)
    return()
  endmacro()

  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release (([0-9]+)\\.[0-9]+)")
    halofuse_give_up("no nvcc was found. With an NVIDIA GPU, pip brings one if the driver is 580 "
                     "or later. Otherwise install the CUDA toolkit, 12 or later, and put nvcc on "
                     "PATH or name it in CUDACXX")
  endif()
  set(version ${CMAKE_MATCH_1})
  set(major ${CMAKE_MATCH_2})
  if(major LESS 12)
    halofuse_give_up("nvcc ${version} is too old. Install the CUDA toolkit, 12 or later, and name "
                     "its nvcc in CUDACXX")
  elseif(NOT chooses)
    return()
  endif()

  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(FILTER known EXCLUDE REGEX "^[1-6].$")  # The kernels need compute capability 7.0.
  list(SORT known COMPARE NATURAL)

  halofuse_parse_capabilities("$ENV{TORCH_CUDA_ARCH_LIST}" wanted)
  halofuse_nearest_architectures("${wanted}" "${known}" chosen)
  if(chosen)
    set(${architectures} "${chosen}" PARENT_SCOPE)
    return()
  endif()

  halofuse_query_gpus(compute_cap capabilities)
  halofuse_parse_capabilities("${capabilities}" wanted)
  if(NOT wanted)
    set(wanted 75-real 80-real 90 100-real 120-real)
  endif()
  halofuse_nearest_architectures("${wanted}" "${known}" chosen)
  string(REGEX REPLACE "[\r\n]+" " and " capabilities "${capabilities}")
  if(NOT chosen AND capabilities MATCHES "7\\.")
    halofuse_give_up("nvcc ${version} cannot compile for compute capability ${capabilities}. "
                     "Install the CUDA toolkit 12, and name its nvcc in CUDACXX")
  elseif(NOT chosen)
    halofuse_give_up("the GPU has compute capability ${capabilities}, and the kernels need 7.0. "
                     "Keep the tensors on the CPU, or move to a newer GPU")
  endif()

  set(first_driver_for_12 525)
  set(first_driver_for_13 580)
  halofuse_query_gpus(driver_version driver)
  string(REGEX MATCH "^[0-9]+" driver "${driver}")
  if(driver LESS first_driver_for_${major})
    halofuse_give_up("what nvcc ${version} builds needs driver ${first_driver_for_${major}} or "
                     "later, and this one is ${driver}. Update it, or name an older nvcc, 12 or "
                     "later, in CUDACXX")
  endif()

  if(NOT chosen MATCHES "[0-9](;|$)")
    list(TRANSFORM chosen REPLACE "-real" "" AT -1)  # PTX, for the GPUs that are yet to come.
  endif()
  set(${architectures} ${chosen} PARENT_SCOPE)
endfunction()

# The kernels use nothing that is newer than compute capability 9.0. Where that is built anyway, the
# machine code of later GPUs is assembled from its PTX, which is far quicker than compiling.
function(halofuse_share_ptx target)
  get_target_property(architectures ${target} CUDA_ARCHITECTURES)
  if(NOT architectures MATCHES "(^|;)90(-real|-virtual)?(;|$)")
    return()
  endif()
  foreach(entry IN LISTS architectures)
    if(entry MATCHES "^([0-9][0-9][0-9])-real$")
      list(REMOVE_ITEM architectures ${entry})
      target_compile_options(${target} PRIVATE
        $<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_90$<COMMA>code=sm_${CMAKE_MATCH_1}>)
    endif()
  endforeach()
  set_property(TARGET ${target} PROPERTY CUDA_ARCHITECTURES ${architectures})
endfunction()
