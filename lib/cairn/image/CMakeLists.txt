# The font of captions is compiled into the program, so that pictures look the same on every node.
find_file(CAIRN_FONT DejaVuSans.ttf PATHS ${CMAKE_PREFIX_PATH} /usr/share/fonts NO_DEFAULT_PATH
  PATH_SUFFIXES fonts truetype/dejavu dejavu-sans-fonts dejavu TTF REQUIRED)

cairn_folder(image
  SOURCES colour.cpp drawing.cpp font.cpp geometry.cpp grid.cpp hsv.cpp resize.cpp warp.cpp
  PUBLIC cairn_formats
  PRIVATE Freetype::Freetype)
# Choices between floats are vectorised only if no comparison may trap.
set_source_files_properties(hsv.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-O3;-fno-trapping-math")
set_source_files_properties(font.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS "CAIRN_FONT=\"${CAIRN_FONT}\"" OBJECT_DEPENDS "${CAIRN_FONT}")
