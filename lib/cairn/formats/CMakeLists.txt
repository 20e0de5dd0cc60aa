cairn_folder(formats
  SOURCES idx.cpp image.cpp jpeg.cpp png.cpp safetensors.cpp
  PUBLIC cairn_device
  PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB)
