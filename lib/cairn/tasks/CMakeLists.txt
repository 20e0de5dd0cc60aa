cairn_folder(tasks
  SOURCES classification.cpp task.cpp tasks.cpp
  PUBLIC cairn_data cairn_models)
