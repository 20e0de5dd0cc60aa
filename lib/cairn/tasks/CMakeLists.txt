cairn_folder(tasks
  SOURCES anchors.cpp autoencoder.cpp average_precision.cpp class_scores.cpp classification.cpp
          custom.cpp detection.cpp detectors/anchor_fitting.cpp detectors/detector.cpp
          detectors/ssd.cpp detectors/yolov5.cpp
          image_classifier.cpp job_metrics.cpp model_input.cpp multilabel.cpp presenter.cpp task.cpp
          mask_sketch.cpp pixel_scores.cpp regression.cpp scores.cpp segmentation.cpp tasks.cpp
  PUBLIC cairn_data cairn_models)
