# Lets a CUDA build take the objects of a finished CPU build, for every folder that has no CUDA code.
# Both builds must have the same compiler and the same version of LibTorch.
#
# usage: -DCMAKE_PROJECT_INCLUDE=THIS_FILE -DCAIRN_CPU_BUILD=FOLDER

function(cairn_reuse_objects)
  get_property(libraries GLOBAL PROPERTY cairn_libraries)
  list(REMOVE_ITEM libraries cairn_device cairn_kernels)
  foreach(library IN LISTS libraries ITEMS cairn_program)
    get_target_property(folder ${library} BINARY_DIR)
    file(RELATIVE_PATH folder "${PROJECT_BINARY_DIR}" "${folder}")
    file(GLOB_RECURSE objects "${CAIRN_CPU_BUILD}/${folder}/CMakeFiles/${library}.dir/*.o")
    if(NOT objects)
      message(FATAL_ERROR "${CAIRN_CPU_BUILD} has no objects of ${library}.")
    endif()
    set_target_properties(${library} PROPERTIES SOURCES "${objects}" LINKER_LANGUAGE CXX)
  endforeach()
endfunction()

cmake_language(DEFER CALL cairn_reuse_objects)
