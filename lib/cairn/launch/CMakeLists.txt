cairn_folder(launch
  SOURCES errand.cpp failure_report.cpp helper_process.cpp launcher.cpp dist_env.cpp peer_process.cpp
          peer_watch.cpp rank_process.cpp
          restart_note.cpp slurm.cpp sockets.cpp stop_signal.cpp supervisor.cpp watchdog.cpp
  PUBLIC cairn_core)
