# The whole of Fashion-MNIST, where `apt-get install dataset-fashion-mnist` puts it.
base: quickstart.yaml
output: runs/fashion-mnist
model: {width: 24}
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  val: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
train: {epochs: 20}
ema: {decay: 0.999}
log: {every_steps: 500}
