cairn_folder(models
  SOURCES architectures.cpp buffer_journal.cpp conv_autoencoder.cpp exported.cpp layers.cpp
          mobilenetv3.cpp model.cpp model_file.cpp network.cpp recompute.cpp resnet.cpp script.cpp
          smallnet.cpp ssdlite.cpp tracing.cpp unet.cpp vit.cpp yolov5.cpp
  PUBLIC cairn_checkpoint cairn_kernels
  PRIVATE cairn_interpreter)
