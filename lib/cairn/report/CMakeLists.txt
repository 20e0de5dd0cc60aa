cairn_folder(report
  SOURCES console.cpp metrics_log.cpp tensorboard.cpp
  PUBLIC cairn_core)
