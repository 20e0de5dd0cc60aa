# A folder uses only the folders before it. LibTorch is used from `device` on.
foreach(folder core config hub launch storage device kernels dist formats image checkpoint data
               interpreter models optim tasks weights memory report setup train commands)
  add_subdirectory(${folder})
endforeach()
