# Every library but LibTorch.

find_package(Threads REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(spdlog 1.9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

# yaml-cpp's target gained its namespace in 0.8.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp INTERFACE IMPORTED)
  target_link_libraries(yaml-cpp::yaml-cpp INTERFACE yaml-cpp)
endif()

find_path(CAIRN_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(CAIRN_XXHASH_LIBRARY xxhash REQUIRED)
add_library(cairn::xxhash INTERFACE IMPORTED GLOBAL)
target_include_directories(cairn::xxhash INTERFACE "${CAIRN_XXHASH_INCLUDE_DIR}")
target_link_libraries(cairn::xxhash INTERFACE "${CAIRN_XXHASH_LIBRARY}")
