cairn_folder(tasks
  SOURCES classification.cpp task.cpp
  PUBLIC cairn_data cairn_models)
