cairn_folder(hub
  SOURCES download.cpp hub.cpp
  PUBLIC cairn_config)
if(CURL_FOUND AND TARGET cairn::crypto)
  target_sources(cairn_hub PRIVATE curl.cpp)
  target_link_libraries(cairn_hub PRIVATE CURL::libcurl cairn::crypto)
else()
  target_sources(cairn_hub PRIVATE no_curl.cpp)
endif()
