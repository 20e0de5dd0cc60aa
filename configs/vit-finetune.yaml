# Fine-tunes a pretrained ViT at a larger size, with lower rates for earlier layers. Cairn has not run it in full.
output: runs/vit-finetune
model: {name: vit_small_patch16_224, weights: "hf:timm/vit_small_patch16_224.augreg_in21k", drop_path: 0.1}
data: {train: images/train, val: images/val, image_size: 384, crop_pct: 1.0}
augment:
  crop: random_resized
  rand_ops: 2
  rand_increasing: true
  erase: 0.25
  mixup: 0.8
  cutmix: 1.0
  mixup_off_epoch: 45
train: {epochs: 50, global_batch: 256, precision: bf16, label_smoothing: 0.1, clip_grad: 1.0}
optimizer: {name: adamw, lr: 5e-4, weight_decay: 0.05, layer_decay: 0.75}
schedule: {name: cosine, warmup_epochs: 5, warmup_lr: 1e-6, min_lr: 1e-6}
ema: {decay: 0.9998, warmup: true}
