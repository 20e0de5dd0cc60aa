# A folder uses only the folders before it. LibTorch is used from `device` on.
foreach(folder core config hub launch storage device kernels dist formats image checkpoint data
               interpreter models optim tasks weights memory report setup train commands)
  add_subdirectory(${folder})
endforeach()
# These touch no single pixel, byte or element, and a step spends little of its time in them.
cairn_optimise(-O1 cairn_config cairn_hub cairn_launch cairn_storage cairn_dist cairn_checkpoint
  cairn_interpreter cairn_models cairn_optim cairn_weights cairn_memory cairn_report cairn_setup
  cairn_train cairn_commands)
cairn_optimise("-O2;-ftree-vectorize" cairn_core cairn_device cairn_kernels cairn_formats cairn_data
  cairn_tasks)
