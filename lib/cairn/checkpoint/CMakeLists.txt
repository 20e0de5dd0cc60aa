cairn_folder(checkpoint
  SOURCES checkpoint.cpp restore.cpp run_folder.cpp snapshot.cpp
  PUBLIC cairn_dist cairn_formats)
