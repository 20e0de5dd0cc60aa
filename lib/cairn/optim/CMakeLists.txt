cairn_folder(optim
  SOURCES adam.cpp adamw.cpp clipping.cpp ema.cpp lamb.cpp loss_scaler.cpp muon.cpp optimizer.cpp
          optimizers.cpp rmsprop_tf.cpp schedule.cpp sgd.cpp updater.cpp
  PUBLIC cairn_models)
