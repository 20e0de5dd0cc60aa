# What all of Cairn's own targets share.

function(cairn_configure_target target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wnon-virtual-dtor
    $<$<BOOL:${CAIRN_WERROR}>:-Werror>)
  # GCC 12 warns of fields that a designated initialiser leaves out, and of sound string additions.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_compile_options(${target} PRIVATE -Wno-missing-field-initializers -Wno-restrict)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CAIRN_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# For tests' own code, which takes far longer to optimise than to run.
function(cairn_configure_test target)
  cairn_configure_target(${target})
  target_compile_options(${target} PRIVATE -O0)
endfunction()

# cairn_optimise(FLAGS TARGET...) gives those targets less than a release's -O3, to compile sooner.
function(cairn_optimise flags)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:${flags}>")
  endforeach()
endfunction()

# cairn_embed_text(TARGET FILE) lets the target's sources include FILE.inc, a string with its text.
function(cairn_embed_text target name)
  file(READ "${name}" text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${name}")
  file(CONFIGURE OUTPUT "embedded/${name}.inc" CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  target_include_directories(${target} SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/embedded")
endfunction()

# cairn_folder(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the library cairn_NAME.
function(cairn_folder name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(cairn_${name} STATIC ${arg_SOURCES})
  target_include_directories(cairn_${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib>")
  target_compile_features(cairn_${name} PUBLIC cxx_std_20)
  set_property(GLOBAL APPEND PROPERTY cairn_libraries cairn_${name})
  target_link_libraries(cairn_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  cairn_configure_target(cairn_${name})
endfunction()
