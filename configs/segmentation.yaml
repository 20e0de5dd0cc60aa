# A narrow U-Net from scratch, for a few hundred tiles from a microscope, which have no up or down.
# The masks of images/SPLIT are in masks/SPLIT. docs/segmentation.md explains the keys.
output: runs/segmentation
task: segmentation
model: {name: unet, width: 32, depth: 3}
data: {train: tiles/images/train, val: tiles/images/val, image_size: 96}
augment: {flip: 0.5, vflip: 0.5, degrees: 180, zoom: 0.3, color_jitter: 0.4}
train: {epochs: 40, global_batch: 8}
optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 2}
