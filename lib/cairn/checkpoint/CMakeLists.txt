cairn_folder(checkpoint
  SOURCES blocks.cpp checkpoint.cpp claim.cpp file_plan.cpp locate.cpp manifest.cpp restore.cpp
          retention.cpp rollback.cpp run_folder.cpp savers.cpp shares.cpp snapshot.cpp state_hash.cpp
          storage_probe.cpp verification.cpp
  PUBLIC cairn_dist cairn_formats cairn_storage)
