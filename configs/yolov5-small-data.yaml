# YOLOv5n from scratch on a few hundred images. It was chosen on blood cells, which have no top
# and bottom; for photographs, set augment.vflip to 0.
output: runs/yolov5-small-data
task: detection
model: {name: yolov5n}
data: {train: data.yaml, image_size: 320}
augment:
  mosaic: 1
  mosaic_off_epochs: 10
  zoom: 0.25
  translate: 0.1
  hsv: [0.015, 0.3, 0.2]
  flip: 0.5
  vflip: 0.5
train: {epochs: 60, global_batch: 16, clip_grad: 10, loss_gains: [0.05, 1.5, 1]}
optimizer: {name: adamw, lr: 5e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 3}
ema: {decay: 0.97, ramp_steps: 100}
