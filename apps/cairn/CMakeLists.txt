add_executable(cairn eval.cpp inspect.cpp keys.cpp main.cpp run.cpp train.cpp verify.cpp)
target_link_libraries(cairn PRIVATE cairn::cairn CLI11::CLI11)
cairn_configure_target(cairn)
