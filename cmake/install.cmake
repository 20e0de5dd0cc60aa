# The program, the libraries with their headers, a package for find_package(cairn), and CPack.
include(CMakePackageConfigHelpers)

# The program is linked a second time for installing. To make room for another library path in the
# first, CMake would pad its path with empty entries, which stand for the working folder.
add_executable(cairn_for_install apps/cairn/main.cpp)
target_link_libraries(cairn_for_install PRIVATE cairn::cairn)
cairn_configure_target(cairn_for_install)
add_dependencies(cairn cairn_for_install)
# LibTorch and the other shared libraries stay where the build found them, unless they are put beside
# the program.
set(install_rpath "$ORIGIN/../lib" ${CMAKE_BUILD_RPATH} "${torch_root}/lib")
foreach(library IN LISTS wheel_cudart wheel_nvrtc)  # CMake leaves out a wheel that is inside the checkout.
  get_filename_component(folder "${library}" DIRECTORY)
  list(APPEND install_rpath ${folder})
endforeach()
list(REMOVE_DUPLICATES install_rpath)
# Bundling writes another path in the place of this one, which must not be the shorter.
string(REPEAT "./" 16 room)
list(APPEND install_rpath "$ORIGIN/${room}../lib")
set_target_properties(cairn_for_install PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/for_install"
  INSTALL_RPATH "${install_rpath}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
# With RPATH in place of RUNPATH, the libraries find each other on the program's path too.
target_link_options(cairn_for_install PRIVATE "LINKER:--disable-new-dtags")
install(PROGRAMS "$<TARGET_FILE:cairn_for_install>" DESTINATION bin RENAME cairn COMPONENT program)

# The module is copied as it is, for the same reason.
if(TARGET cairn_parquet)
  install(PROGRAMS "$<TARGET_FILE:cairn_parquet>" DESTINATION lib COMPONENT program)
  add_dependencies(cairn cairn_parquet)
  set(module "$<TARGET_FILE:cairn_parquet>")
endif()

# The archive has all shared libraries, and the Python package those that torch does not bring.
function(cairn_bundling_component name with_torch)
  install(CODE "include([[${PROJECT_SOURCE_DIR}/cmake/bundle.cmake]])
    cairn_bundle([[$<TARGET_FILE:cairn>]] [[${module}]] ${with_torch})" COMPONENT ${name} EXCLUDE_FROM_ALL)
endfunction()
cairn_bundling_component(all_libraries ON)
cairn_bundling_component(package_libraries OFF)

get_property(libraries GLOBAL PROPERTY cairn_libraries)
install(TARGETS ${libraries} cairn_program EXPORT cairn DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT cairn NAMESPACE cairn:: FILE cairnTargets.cmake DESTINATION lib/cmake/cairn)
include(cmake/headers.cmake)
foreach(header IN LISTS cairn_public_headers cairn_supporting_headers)
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES lib/cairn/${header}.h DESTINATION include/cairn/${folder})
endforeach()
install(FILES apps/cairn/program.h DESTINATION include/cairn)
install(DIRECTORY configs docs DESTINATION share/cairn COMPONENT program)
install(DIRECTORY data/fashion-mnist DESTINATION share/cairn/data COMPONENT program)
install(PROGRAMS scripts/slurm.sbatch DESTINATION share/cairn COMPONENT program)

configure_file(cmake/cairnConfig.cmake.in cairnConfig.cmake @ONLY)
write_basic_package_version_file(cairnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/cairnConfig.cmake" "${PROJECT_BINARY_DIR}/cairnConfigVersion.cmake"
              cmake/libtorch.cmake cmake/dependencies.cmake
        DESTINATION lib/cmake/cairn)

set(CPACK_GENERATOR TGZ)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};cairn;ALL;/" "${PROJECT_BINARY_DIR};cairn;all_libraries;/")
include(CPack)
