cairn_folder(config
  SOURCES config.cpp custom_keys.cpp difference.cpp keys.cpp migration.cpp print.cpp
          python_name.cpp reader.cpp schema.cpp value.cpp yaml.cpp
  PUBLIC cairn_core
  PRIVATE yaml-cpp::yaml-cpp)
