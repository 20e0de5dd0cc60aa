cairn_folder(report
  SOURCES console.cpp metrics_log.cpp
  PUBLIC cairn_core)
