cairn_folder(formats
  SOURCES bmp.cpp csv.cpp idx.cpp image.cpp jpeg.cpp orientation.cpp pickle.cpp png.cpp safetensors.cpp
          tensor_file.cpp torch_file.cpp torch_writer.cpp webp.cpp
  PUBLIC cairn_device
  PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB cairn::webp)
if(TARGET cairn::hdf5)
  target_sources(cairn_formats PRIVATE hdf5.cpp)
  target_link_libraries(cairn_formats PRIVATE cairn::hdf5)
else()
  target_sources(cairn_formats PRIVATE no_hdf5.cpp)
endif()
