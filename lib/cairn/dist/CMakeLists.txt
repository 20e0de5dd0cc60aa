cairn_folder(dist
  SOURCES abort_monitor.cpp batch_plan.cpp bucket_watch.cpp bucketed_sync.cpp c10d_transport.cpp gloo.cpp
          gradient_buckets.cpp line.cpp ordered_sync.cpp parameter_table.cpp process_group.cpp rendezvous.cpp sum_order.cpp
          weight_exchange.cpp
  PUBLIC cairn_device)

# Only gloo.cpp sees the stand-ins for Gloo's headers; it says why they exist.
set_source_files_properties(gloo.cpp PROPERTIES
  INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}/gloo_stubs" SKIP_UNITY_BUILD_INCLUSION ON)
