# ResNet-50 on ImageNet by the procedure A2 of Wightman et al., "ResNet strikes back". Cairn has not run it in full.
output: runs/resnet50-a2
model: {name: resnet50, drop_path: 0.05}
data: {train: imagenet/train, val: imagenet/val, image_size: 224, crop_pct: 0.95, interpolation: bicubic}
augment:
  crop: random_resized
  random_interpolation: true
  repeats: 3
  rand_ops: 2
  rand_magnitude: 7
  rand_increasing: true
  mixup: 0.1
  cutmix: 1.0
train: {epochs: 300, global_batch: 2048, precision: bf16, loss: bce, bce_threshold: 0.2}
optimizer: {name: lamb, lr: 5e-3, weight_decay: 0.02}
schedule: {name: cosine, warmup_epochs: 5, warmup_lr: 1e-4, min_lr: 1e-6}
