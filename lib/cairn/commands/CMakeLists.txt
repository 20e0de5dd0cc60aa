cairn_folder(commands
  SOURCES data.cpp data_config.cpp evaluate.cpp export.cpp import.cpp onnx.cpp pack.cpp plan.cpp
          predict.cpp prediction_files.cpp quickstart.cpp replay.cpp timm_arguments.cpp train.cpp
          doctor/doctor.cpp
          doctor/kernel_check.cpp doctor/kernels.cpp doctor/resume.cpp
  PUBLIC cairn_train)

# The script that writes ONNX is compiled into the program, so that any Python can run it.
file(READ to_onnx.py script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS to_onnx.py)
file(CONFIGURE OUTPUT to_onnx.inc CONTENT "R\"python(@script@)python\"\n" @ONLY)
target_include_directories(cairn_commands SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
