output: runs/stripes
model: {name: two_layers, width: 8}
data: {train: made-up-stripes, val: made-up-stripes, image_size: 16}
augment: {crop: none}
train: {epochs: 3, global_batch: 32, micro_batch: 16}
