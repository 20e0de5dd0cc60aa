# SSDlite on scenes of Fashion-MNIST items. Make them first: scripts/scenes.py runs/scenes
output: runs/detection
task: detection
model: {name: ssdlite_mobilenetv3}
data:
  train: runs/scenes/images/train
  val: runs/scenes/images/val
  image_size: 96
augment: {scale: [0.6, 1]}
train: {epochs: 8, global_batch: 32}
optimizer: {name: adamw, lr: 4e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 0.5}
log: {every_steps: 100}
