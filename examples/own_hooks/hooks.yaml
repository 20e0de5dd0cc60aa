# Run it from the top of the checkout, which has the data.
base: ../../configs/quickstart.yaml
output: runs/hooks
data: {sampler: with_replacement}
train: {target_top1: 80}
