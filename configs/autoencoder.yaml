# Sixteen numbers for each image of the slice of Fashion-MNIST. Run it from the top of the checkout.
output: runs/autoencoder
task: autoencoder
model: {name: conv_autoencoder, latent: 16}
data:
  train: data/fashion-mnist/train-images-idx3-ubyte.gz
  val: data/fashion-mnist/t10k-images-idx3-ubyte.gz
train: {epochs: 10, global_batch: 64}
optimizer: {name: adamw, lr: 3e-3}
schedule: {name: cosine, warmup_epochs: 0.5}
log: {every_steps: 100}
