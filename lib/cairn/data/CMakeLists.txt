cairn_folder(data
  SOURCES bad_images.cpp balanced_sampler.cpp block_shuffle.cpp dataset.cpp file_list.cpp
          image_cache.cpp image_store.cpp levels.cpp loader.cpp permutation.cpp sampler.cpp
          python/draw.cpp python/probes.cpp python/python_dataset.cpp python/python_process.cpp
          python/worker_sources.cpp python/workers.cpp
          split/copies.cpp split/groups.cpp split/hash_ledger.cpp split/holdout.cpp split/sides.cpp split/subset.cpp
          audit/copies.cpp audit/files.cpp audit/labels.cpp audit/pictures.cpp
          sources/change_watch.cpp sources/cifar_dataset.cpp sources/class_folders.cpp
          sources/class_names.cpp sources/csv_dataset.cpp sources/file_dataset.cpp
          sources/hdf5_dataset.cpp sources/idx_dataset.cpp sources/image_finder.cpp
          sources/image_listing.cpp sources/source_description.cpp sources/source_list.cpp
          sources/label_lists.cpp sources/split_column.cpp sources/table_columns.cpp sources/table_layout.cpp
          sources/targets.cpp sources/mask_folders.cpp masks/coding.cpp masks/masked_dataset.cpp masks/survey.cpp
          sources/detection/box_dataset.cpp sources/detection/coco_dataset.cpp
          sources/detection/label_files.cpp sources/detection/label_search.cpp
          sources/detection/voc_labels.cpp sources/detection/yolo_labels.cpp
          sources/shards/block_reader.cpp sources/shards/shard_access.cpp
          sources/shards/shard_dataset.cpp sources/shards/shard_index.cpp
          sources/shards/shard_listing.cpp sources/shards/shard_paths.cpp
          transforms/classification.cpp transforms/detection.cpp transforms/mixup.cpp transforms/mosaic.cpp
          transforms/normaliser.cpp transforms/rand_augment.cpp transforms/segmentation.cpp
  PUBLIC cairn_image
  PRIVATE cairn::pugixml cairn::utf8proc yaml-cpp::yaml-cpp)

foreach(module boot importing channel seeding tables batches pairs metrics serving)
  cairn_embed_text(cairn_data python/worker/cairn_${module}.py)
endforeach()
