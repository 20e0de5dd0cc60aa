cairn_folder(commands
  SOURCES data.cpp data_config.cpp evaluate.cpp export.cpp import.cpp lr_find.cpp onnx.cpp pack.cpp
          plan.cpp predict.cpp prediction_files.cpp quickstart.cpp replay.cpp report.cpp status.cpp
          timm_arguments.cpp train.cpp
          doctor/doctor.cpp doctor/kernel_check.cpp doctor/kernels.cpp doctor/resume.cpp
          init/init.cpp init/recipes.cpp init/survey.cpp
  PUBLIC cairn_train
  PRIVATE yaml-cpp::yaml-cpp)

# The scripts that write ONNX are compiled into the program, so that any Python can run them.
cairn_embed_text(cairn_commands to_onnx.py)
cairn_embed_text(cairn_commands plain_program.py)
