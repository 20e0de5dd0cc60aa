# The subcommands are a library, so that a user's program can have them too.
add_library(cairn_program STATIC
  completion.cpp data.cpp doctor.cpp eval.cpp export.cpp import.cpp init.cpp inspect.cpp keys.cpp
  lr_find.cpp metrics.cpp plan.cpp predict.cpp program.cpp quickstart.cpp replay.cpp report.cpp run.cpp
  status.cpp train.cpp verify.cpp)
target_include_directories(cairn_program PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/apps>")
target_link_libraries(cairn_program PUBLIC cairn_commands PRIVATE "$<BUILD_INTERFACE:CLI11::CLI11>")
set_target_properties(cairn_program PROPERTIES EXPORT_NAME cairn)
cairn_configure_target(cairn_program)
cairn_optimise(-O1 cairn_program)
add_library(cairn::cairn ALIAS cairn_program)

add_executable(cairn main.cpp)
target_link_libraries(cairn PRIVATE cairn::cairn)
cairn_configure_target(cairn)

# `cairn quickstart` finds these beside the program, as in an installation.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/cairn")
foreach(folder configs data)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${PROJECT_BINARY_DIR}/share/cairn/${folder}" SYMBOLIC)
endforeach()
