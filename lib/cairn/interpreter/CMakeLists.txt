cairn_folder(interpreter
  SOURCES effects.cpp freezing.cpp fusion.cpp interpreter.cpp operators.cpp program.cpp scalars.cpp
          segments.cpp token_fusion.cpp
  PUBLIC cairn_formats cairn_kernels)
