cairn_folder(train
  SOURCES evaluate.cpp layout.cpp loop.cpp opening.cpp progress.cpp recorder.cpp resume_check.cpp
          splits.cpp startup.cpp stepper.cpp trainee.cpp validator.cpp
  PUBLIC cairn_optim cairn_tasks cairn_report)
