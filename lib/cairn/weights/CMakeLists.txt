cairn_folder(weights
  SOURCES adapt.cpp detectors.cpp frozen.cpp load.cpp published.cpp settings.cpp
  PUBLIC cairn_hub cairn_tasks)
