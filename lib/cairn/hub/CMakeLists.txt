cairn_folder(hub
  SOURCES hub.cpp published.cpp
  PUBLIC cairn_config)
if(CURL_FOUND)
  target_sources(cairn_hub PRIVATE curl.cpp)
  target_link_libraries(cairn_hub PRIVATE CURL::libcurl)
else()
  target_sources(cairn_hub PRIVATE no_curl.cpp)
endif()
