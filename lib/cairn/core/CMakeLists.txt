cairn_folder(core
  SOURCES error.cpp file_system.cpp hash.cpp host.cpp host_memory.cpp log.cpp posix_file_system.cpp
          random.cpp text.cpp version.cpp
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog cairn::xxhash)
target_compile_definitions(cairn_core PRIVATE CAIRN_VERSION="${PROJECT_VERSION}")
