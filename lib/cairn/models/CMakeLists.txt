cairn_folder(models
  SOURCES architectures.cpp buffer_journal.cpp layers.cpp mobilenetv3.cpp model.cpp recompute.cpp
          resnet.cpp smallnet.cpp
  PUBLIC cairn_checkpoint)
