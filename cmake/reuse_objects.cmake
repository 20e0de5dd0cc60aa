# Lets a build take the objects of a finished CPU build, so that a CUDA build compiles only its CUDA
# code. CAIRN_REUSED limits that to some libraries.
# Both builds must have compilers with the same ABI and the same version of LibTorch.
#
# usage: -DCMAKE_PROJECT_INCLUDE=THIS_FILE -DCAIRN_CPU_BUILD=FOLDER [-DCAIRN_REUSED=LIST]

function(cairn_reuse_objects)
  get_property(libraries GLOBAL PROPERTY cairn_libraries)
  if(NOT CAIRN_REUSED)
    set(CAIRN_REUSED ${libraries} cairn_program)
  endif()
  foreach(library IN LISTS CAIRN_REUSED)
    get_target_property(folder ${library} BINARY_DIR)
    file(RELATIVE_PATH folder "${PROJECT_BINARY_DIR}" "${folder}")
    file(GLOB_RECURSE objects "${CAIRN_CPU_BUILD}/${folder}/CMakeFiles/${library}.dir/*.o")
    if(NOT objects)
      message(FATAL_ERROR "${CAIRN_CPU_BUILD} has no objects of ${library}.")
    endif()
    list(FILTER objects EXCLUDE REGEX "/no_cuda[^/]*$")
    get_target_property(sources ${library} SOURCES)
    list(FILTER sources INCLUDE REGEX "(^|/)(no_)?(cuda|cuda_survey|cuda_launcher|nccl)\\.cpp$|\\.cu\\.o$")
    set_target_properties(${library} PROPERTIES SOURCES "${objects};${sources}" LINKER_LANGUAGE CXX)
  endforeach()
endfunction()

cmake_language(DEFER CALL cairn_reuse_objects)
