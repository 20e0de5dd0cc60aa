# ResNet-50 on ImageNet with strong augmentation. Cairn has not run it in full.
output: runs/resnet50
seed: 42
model: {name: resnet50, drop_path: 0.05}
data: {train: imagenet/train, val: imagenet/val, image_size: 224, crop_pct: 0.95, interpolation: bicubic, workers: 8}
augment:
  random_interpolation: true
  rand_ops: 2
  rand_magnitude: 7
  rand_increasing: true
  color_jitter: 0.2
  erase: 0.25
  mixup: 0.2
  cutmix: 1.0
train: {epochs: 300, global_batch: 1024, precision: bf16, label_smoothing: 0.1}
optimizer: {name: sgd, lr: 0.4, weight_decay: 2e-5}
schedule: {name: cosine, warmup_epochs: 5}
ema: {decay: 0.9998, warmup: true}
