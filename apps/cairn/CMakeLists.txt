# Objects of their own, which a test links against a failing file system.
add_library(cairn_app OBJECT
  doctor.cpp eval.cpp inspect.cpp keys.cpp main.cpp plan.cpp run.cpp train.cpp verify.cpp)
target_link_libraries(cairn_app PUBLIC cairn::cairn PRIVATE CLI11::CLI11)
cairn_configure_target(cairn_app)

add_executable(cairn)
target_link_libraries(cairn PRIVATE cairn_app)
