# Every library that is linked, but LibTorch.

find_package(Threads REQUIRED)
find_package(spdlog 1.9 REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(Freetype REQUIRED)

# yaml-cpp's target gained its namespace in 0.8.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp INTERFACE IMPORTED)
  target_link_libraries(yaml-cpp::yaml-cpp INTERFACE yaml-cpp)
endif()

# These have no CMake package everywhere.
function(cairn_import_library name header)
  find_path(CAIRN_${name}_INCLUDE_DIR ${header} ${ARGN})
  find_library(CAIRN_${name}_LIBRARY ${name} ${ARGN})
  if(CAIRN_${name}_INCLUDE_DIR AND CAIRN_${name}_LIBRARY AND NOT TARGET cairn::${name})
    add_library(cairn::${name} INTERFACE IMPORTED GLOBAL)
    target_include_directories(cairn::${name} INTERFACE "${CAIRN_${name}_INCLUDE_DIR}")
    target_link_libraries(cairn::${name} INTERFACE "${CAIRN_${name}_LIBRARY}")
  endif()
endfunction()
cairn_import_library(xxhash xxhash.h REQUIRED)
cairn_import_library(isal isa-l/crc.h REQUIRED)
cairn_import_library(utf8proc utf8proc.h REQUIRED)
cairn_import_library(webp webp/decode.h REQUIRED)
cairn_import_library(pugixml pugixml.hpp REQUIRED)

# Without it, HDF5 files are refused. CMake's own module would need a C compiler.
if(NOT CMAKE_DISABLE_FIND_PACKAGE_HDF5)
  cairn_import_library(hdf5 hdf5.h PATH_SUFFIXES hdf5/serial)
endif()

# Without these, TIFF images, tar shards and Parquet shards are refused.
find_package(TIFF 4.5 QUIET)
if(TIFF_FOUND)
  cairn_import_library(tiff tiffio.h)
endif()
if(NOT CMAKE_DISABLE_FIND_PACKAGE_LibArchive)
  cairn_import_library(archive archive_entry.h)
endif()
if(NOT CMAKE_DISABLE_FIND_PACKAGE_Parquet)
  cairn_import_library(arrow arrow/api.h)
  cairn_import_library(parquet parquet/arrow/reader.h)
  if(TARGET cairn::parquet)
    file(STRINGS "${CAIRN_parquet_INCLUDE_DIR}/parquet/parquet_version.h" cairn_parquet_version
         REGEX "define PARQUET_VERSION_MAJOR")
    string(REGEX MATCH "[0-9]+" cairn_parquet_version "${cairn_parquet_version}")
  endif()
endif()

# Without AWS's Common Runtime, paths in buckets are refused.
if(NOT CMAKE_DISABLE_FIND_PACKAGE_AWS)
  cairn_import_library(aws-c-common aws/common/common.h)
  cairn_import_library(aws-c-sdkutils aws/sdkutils/aws_profile.h)
  cairn_import_library(aws-c-io aws/io/io.h)
  cairn_import_library(aws-c-http aws/http/http.h)
  cairn_import_library(aws-c-auth aws/auth/auth.h)
  cairn_import_library(aws-c-s3 aws/s3/s3_client.h)
endif()

# Without these, hub names are served from the cache alone.
find_package(CURL)
cairn_import_library(crypto openssl/evp.h)

# The C library has iconv, but GNU libiconv's header takes its place where that is installed.
find_library(CAIRN_ICONV_LIBRARY iconv)
if(NOT TARGET cairn::iconv)
  add_library(cairn::iconv INTERFACE IMPORTED GLOBAL)
  target_link_libraries(cairn::iconv INTERFACE "$<$<BOOL:${CAIRN_ICONV_LIBRARY}>:${CAIRN_ICONV_LIBRARY}>")
endif()
