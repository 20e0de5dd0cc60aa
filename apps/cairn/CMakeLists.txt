add_executable(cairn
  doctor.cpp eval.cpp inspect.cpp keys.cpp main.cpp plan.cpp run.cpp train.cpp verify.cpp)
target_link_libraries(cairn PRIVATE cairn::cairn CLI11::CLI11)
cairn_configure_target(cairn)
