cairn_folder(setup
  SOURCES detector_weights.cpp layout.cpp load_config.cpp mixed_hardware.cpp open_run.cpp rank_context.cpp
          restart_guard.cpp resume_check.cpp splits.cpp start_kind.cpp trained_model.cpp weights_source.cpp
  PUBLIC cairn_optim cairn_tasks)
