cairn_folder(setup
  SOURCES handover.cpp holdout_guard.cpp layout.cpp load_config.cpp mixed_hardware.cpp open_run.cpp rank_context.cpp
          restart_guard.cpp resume_check.cpp splits.cpp staging.cpp start_kind.cpp trained_model.cpp
  PUBLIC cairn_optim cairn_report cairn_weights)
