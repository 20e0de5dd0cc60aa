cairn_folder(checkpoint
  SOURCES checkpoint.cpp claim.cpp locate.cpp manifest.cpp restore.cpp retention.cpp rollback.cpp
          run_folder.cpp shares.cpp snapshot.cpp state_hash.cpp storage_probe.cpp
  PUBLIC cairn_dist cairn_formats cairn_storage)
