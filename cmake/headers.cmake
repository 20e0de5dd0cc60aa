# The headers that are installed, without "lib/cairn/" and ".h".

# Those of cairn.h, which are the public API. cairn/program.h comes from apps/.
set(cairn_public_headers cairn
  commands/commands config/config config/custom_keys core/error core/file_system core/json core/log
  core/random core/text core/version data/batch data/dataset data/field data/sampler
  data/transforms/classification formats/image image/box models/architectures models/layers
  models/model models/network models/trainable report/metric_sink tasks/anchors tasks/model_input tasks/presenter tasks/task
  tasks/tasks train/callback train/progress)

# Those that the public headers include.
set(cairn_supporting_headers
  checkpoint/manifest checkpoint/state config/key config/key_builder data/bad_images data/file_list data/image_cache
  data/transforms/normaliser device/gpus device/tensors dist/parameter_table formats/tensor_description
  image/resize image/warp kernels/activation
  kernels/kernels kernels/weight_casts models/module_traits models/recompute setup/requests)
