# A folder uses only the folders before it. LibTorch is used from `device` on.
foreach(folder core config launch device dist formats checkpoint data models optim tasks memory report
               train)
  add_subdirectory(${folder})
endforeach()

add_library(cairn::cairn ALIAS cairn_train)
