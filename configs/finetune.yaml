# A pretrained ResNet-18 on a folder of your own: the head for one epoch, then all of it.
output: runs/finetune
model: {name: resnet18, weights: "hf:timm/resnet18.a1_in1k"}
data: {train: images, val_split: 0.2, image_size: 224, workers: 4}
augment: {scale: [0.5, 1.0]}
train: {epochs: 8, freeze_epochs: 1, patience: 4, global_batch: 32, label_smoothing: 0.1}
optimizer: {name: adamw, lr: 5e-3, backbone_lr_scale: 0.4, weight_decay: 0.01}
schedule: {name: onecycle}
