# Built only on request: cmake --build . --target cairn_test_programs

# For tests/oracle: runs parts of the library on files that Python prepares.
add_executable(cairn_probe EXCLUDE_FROM_ALL oracle/probe.cpp)
target_link_libraries(cairn_probe PRIVATE cairn::cairn)
cairn_configure_test(cairn_probe)

# For tests/support/forking.py: starts of a program without the loading of LibTorch.
add_library(cairn_fork_server MODULE EXCLUDE_FROM_ALL support/fork_server.cpp)
target_link_libraries(cairn_fork_server PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_target_properties(cairn_fork_server PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
cairn_configure_test(cairn_fork_server)

# For tests/faults: the whole program, with a disk and memory that fail on request.
add_executable(cairn_bad_disk EXCLUDE_FROM_ALL faults/bad_disk.cpp faults/bad_memory.cpp
  ../apps/cairn/main.cpp)
target_include_directories(cairn_bad_disk PRIVATE .)
target_link_libraries(cairn_bad_disk PRIVATE cairn::cairn)
target_link_options(cairn_bad_disk PRIVATE "LINKER:--wrap=_ZN5cairn17local_file_systemEv")
cairn_configure_test(cairn_bad_disk)

# For tests/faults/test_mounts.py: storage that lacks some of POSIX.
add_library(cairn_mount MODULE EXCLUDE_FROM_ALL faults/mount.cpp)
target_link_libraries(cairn_mount PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cairn_mount PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
cairn_configure_target(cairn_mount)

# For tests/support/hosts.py: the driver's management library, on a machine with no driver.
add_library(cairn_fake_nvml MODULE EXCLUDE_FROM_ALL device/fake_nvml.cpp)
set_target_properties(cairn_fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fake_nvml")
cairn_configure_target(cairn_fake_nvml)

if(CAIRN_WITH_CUDA)
  add_subdirectory(null_cuda)
endif()

# Users' programs, here only so that the linter sees them. tests/cli/test_install.py builds them as
# users do.
add_library(cairn_examples OBJECT EXCLUDE_FROM_ALL
  ../examples/own_hooks/hooks.cpp ../examples/own_model/stripes.cpp ../examples/own_task/dots.cpp)
target_link_libraries(cairn_examples PRIVATE cairn::cairn)
cairn_configure_target(cairn_examples)
set_target_properties(cairn_examples PROPERTIES UNITY_BUILD OFF)

# For scripts/fuzz.sh, which builds it with clang and the sanitizers.
add_executable(cairn_fuzz EXCLUDE_FROM_ALL fuzz/readers.cpp)
target_link_libraries(cairn_fuzz PRIVATE cairn_checkpoint cairn_data cairn_weights)
target_link_options(cairn_fuzz PRIVATE -fsanitize=fuzzer)
cairn_configure_target(cairn_fuzz)

# Version 3, but 2.13 works too, since Debian 12 and Ubuntu 22.04 have no other.
find_package(Catch2 REQUIRED)

add_executable(cairn_unit_tests EXCLUDE_FROM_ALL
  checkpoint/claim_test.cpp
  checkpoint/run_folder_test.cpp
  commands/train_test.cpp
  config/keys_test.cpp
  config/reader_test.cpp
  core/host_memory_test.cpp
  core/host_test.cpp
  core/random_test.cpp
  data/block_shuffle_test.cpp
  data/box_transform_test.cpp
  data/loader_test.cpp
  data/permutation_test.cpp
  data/sampler_test.cpp
  data/transform_test.cpp
  device/cpu_allocator_test.cpp
  device/cuda_support_test.cpp
  device/select_test.cpp
  dist/batch_plan_test.cpp
  dist/gradient_sync_test.cpp
  dist/process_group_test.cpp
  formats/idx_test.cpp
  formats/safetensors_test.cpp
  image/font_test.cpp
  kernels/deterministic_gradients_test.cpp
  kernels/kernels_test.cpp
  launch/slurm_test.cpp
  memory/tracker_test.cpp
  models/recompute_test.cpp
  optim/loss_scaler_test.cpp
  optim/schedule_test.cpp
  report/metrics_log_test.cpp
  setup/start_kind_test.cpp
  support/main.cpp
  tasks/anchors_test.cpp
  tasks/average_precision_test.cpp
  train/checkpointer_test.cpp
  train/step_times_test.cpp
  weights/published_test.cpp)
target_include_directories(cairn_unit_tests PRIVATE .)
target_link_libraries(cairn_unit_tests PRIVATE cairn::cairn Catch2::Catch2)
cairn_configure_test(cairn_unit_tests)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The GPU kernels on the host. All of their bodies are compiled in host_launch.cpp.
add_executable(cairn_kernel_tests EXCLUDE_FROM_ALL kernels/grid_test.cpp standin/host_launch.cpp
                                                   support/main.cpp)
target_include_directories(cairn_kernel_tests PRIVATE .)
target_link_libraries(cairn_kernel_tests PRIVATE cairn::cairn Catch2::Catch2)
target_link_options(cairn_kernel_tests PRIVATE -fsanitize=address,undefined)
cairn_configure_test(cairn_kernel_tests)
set_source_files_properties(standin/host_launch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-O1;-fsanitize=address,undefined;-fno-sanitize-recover=all")

add_subdirectory(threads)

add_custom_target(cairn_test_programs DEPENDS cairn_bad_disk cairn_fake_nvml cairn_fork_server
  cairn_kernel_tests cairn_mount cairn_probe cairn_standin cairn_tsan cairn_unit_tests)
