cairn_folder(data
  SOURCES dataset.cpp folder_dataset.cpp idx_dataset.cpp loader.cpp normaliser.cpp resize.cpp
          sample_order.cpp transform.cpp
  PUBLIC cairn_formats)
