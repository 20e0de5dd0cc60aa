cairn_folder(storage
  SOURCES standard_file_system.cpp
  PUBLIC cairn_launch)
if(TARGET cairn::aws-c-s3)
  target_sources(cairn_storage PRIVATE aws_runtime.cpp aws_settings.cpp s3_client.cpp
    s3_exchange.cpp s3_file_system.cpp s3_parts.cpp)
  target_link_libraries(cairn_storage PRIVATE cairn::aws-c-s3 cairn::aws-c-auth cairn::aws-c-http
    cairn::aws-c-io cairn::aws-c-sdkutils cairn::aws-c-common cairn::pugixml)
else()
  target_sources(cairn_storage PRIVATE no_s3.cpp)
endif()
