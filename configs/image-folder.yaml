# A starting point for your own images, in a folder for each class: images/train/cat/1.jpg.
output: runs/image-folder
model: {name: resnet18}
data: {train: images/train, val: images/val, image_size: 224, workers: 8}
train: {epochs: 90, global_batch: 256, micro_batch: 64, precision: bf16, label_smoothing: 0.1}
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 1e-4}
schedule: {name: cosine, warmup_epochs: 5}
ema: {decay: 0.9998, warmup: true}
