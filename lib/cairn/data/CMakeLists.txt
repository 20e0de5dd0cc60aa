cairn_folder(data
  SOURCES bad_images.cpp cifar_dataset.cpp class_folders.cpp colour.cpp csv_dataset.cpp dataset.cpp
          file_dataset.cpp file_list.cpp holdout.cpp idx_dataset.cpp loader.cpp mixing.cpp normaliser.cpp
          rand_augment.cpp resize.cpp sample_order.cpp sheet.cpp transform.cpp warp.cpp
  PUBLIC cairn_formats)
