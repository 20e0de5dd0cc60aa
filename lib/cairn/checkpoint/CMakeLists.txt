cairn_folder(checkpoint
  SOURCES adapt_weights.cpp checkpoint.cpp claim.cpp locate.cpp restore.cpp retention.cpp rollback.cpp
          run_folder.cpp snapshot.cpp state_hash.cpp storage_probe.cpp weights.cpp
  PUBLIC cairn_dist cairn_formats cairn_hub cairn_storage)
