cairn_folder(commands
  SOURCES data.cpp data_config.cpp evaluate.cpp export.cpp import.cpp pack.cpp plan.cpp predict.cpp
          prediction_files.cpp replay.cpp timm_arguments.cpp train.cpp doctor/doctor.cpp
          doctor/kernel_check.cpp doctor/kernels.cpp doctor/resume.cpp
  PUBLIC cairn_train)
