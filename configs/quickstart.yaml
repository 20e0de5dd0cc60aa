# A small network on the slice of Fashion-MNIST in data/. Run it from the top of the checkout.
output: runs/quickstart
model: {name: smallnet, width: 16, dropout: 0.1}
data:
  train: data/fashion-mnist/train-images-idx3-ubyte.gz
  val: data/fashion-mnist/t10k-images-idx3-ubyte.gz
  mean: [0.286, 0.286, 0.286]
  std: [0.353, 0.353, 0.353]
  workers: 1
augment: {crop: padded, padding: 1, flip: 0.5}
train: {epochs: 10, global_batch: 64, label_smoothing: 0.1}
optimizer: {name: sgd, lr: 0.1, weight_decay: 5e-4}
schedule: {name: cosine, warmup_epochs: 1}
ema: {decay: 0.99, warmup: true}
log: {every_steps: 100}
