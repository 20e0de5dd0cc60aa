cairn_folder(checkpoint
  SOURCES checkpoint.cpp restore.cpp run_folder.cpp snapshot.cpp weights.cpp
  PUBLIC cairn_dist cairn_formats cairn_hub)
