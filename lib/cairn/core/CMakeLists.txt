find_path(CAIRN_UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

cairn_folder(core
  SOURCES cgroup.cpp error.cpp file_parts.cpp file_system.cpp hash.cpp host.cpp host_memory.cpp json.cpp
          log.cpp mapped_file.cpp parallel.cpp posix_file_system.cpp random.cpp
          temporary_files.cpp text.cpp text_file.cpp version.cpp
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog fmt::fmt cairn::xxhash cairn::iconv)
target_include_directories(cairn_core SYSTEM PRIVATE "${CAIRN_UTFCPP_INCLUDE_DIR}")
target_compile_definitions(cairn_core PRIVATE CAIRN_VERSION="${PROJECT_VERSION}")
