cairn_folder(launch
  SOURCES failure_report.cpp launcher.cpp placement.cpp rank_process.cpp sockets.cpp stop_signal.cpp
  PUBLIC cairn_core)
