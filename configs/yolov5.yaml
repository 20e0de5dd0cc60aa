# YOLOv5's default recipe. Give it your data:
#   cairn train -c configs/yolov5.yaml --set data.train=data.yaml
output: runs/yolov5
task: detection
model: {name: yolov5s}
data: {train: data.yaml, image_size: 640}
augment:
  mosaic: 1
  zoom: 0.5
  translate: 0.1
  hsv: [0.015, 0.7, 0.4]
  flip: 0.5
train:
  epochs: 100
  global_batch: 16
  clip_grad: 10
  best_metric: ema_map50_95
optimizer:
  name: sgd
  lr: 0.01
  momentum: 0.937
  weight_decay: 1.25e-4 # 5e-4 for each 64 images of a step
schedule:
  name: linear
  update: epoch
  min_lr: 1e-4
  warmup_epochs: 3
  warmup_steps: 100
  warmup_blend: true
  warmup_lr: 0
  warmup_bias_lr: 0.1
  warmup_momentum: 0.8
ema: {decay: 0.9999, ramp_steps: 2000}
