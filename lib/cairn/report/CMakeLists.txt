cairn_folder(report
  SOURCES console.cpp log_file.cpp metric_sink.cpp metrics_log.cpp mlflow.cpp page.cpp status_file.cpp
          tensorboard.cpp
  PUBLIC cairn_config
  PRIVATE cairn_hub cairn_launch cairn::isal)
cairn_embed_text(cairn_report page.html)
cairn_embed_text(cairn_report page.js)

# The plotting library is compiled into the program, so that a report needs no network.
find_file(CAIRN_PLOTLY plotly.min.js NO_DEFAULT_PATH
  PATHS "${PROJECT_SOURCE_DIR}/.deps/plotly" ${CMAKE_PREFIX_PATH} /usr/lib/python3/dist-packages
  PATH_SUFFIXES plotly/package_data)
if(CAIRN_PLOTLY AND NOT CMAKE_DISABLE_FIND_PACKAGE_Plotly)
  target_sources(cairn_report PRIVATE plotly.cpp)
  set_source_files_properties(plotly.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_DEFINITIONS "CAIRN_PLOTLY=\"${CAIRN_PLOTLY}\"" OBJECT_DEPENDS "${CAIRN_PLOTLY}")
else()
  target_sources(cairn_report PRIVATE no_plotly.cpp)
endif()
