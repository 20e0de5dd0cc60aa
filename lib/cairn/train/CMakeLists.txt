cairn_folder(train
  SOURCES batch_size_finder.cpp best_metric.cpp callback_list.cpp cuda_graphs.cpp early_stopping.cpp
          loss_trend.cpp memory_plan.cpp progress.cpp replica.cpp step_totals.cpp train_state.cpp
          train_step.cpp trainer.cpp validator.cpp
          output/checkpoint_store.cpp output/checkpointer.cpp output/event_log.cpp output/mistakes.cpp
          output/prepare_folder.cpp output/reporter.cpp output/run_output.cpp output/upload_relay.cpp
          output/uploader.cpp
          output/writer_election.cpp
          timing/profiler.cpp timing/speed_report.cpp timing/step_times.cpp
  PUBLIC cairn_setup cairn_memory cairn_report
  PRIVATE yaml-cpp::yaml-cpp)
