# Two nodes that train the quickstart together, and continue it when they are brought up again:
#   docker compose -f docker/compose.yaml up --build
x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args: {FLAVOR: "${FLAVOR:-cpu}"}
  stop_grace_period: 2m

services:
  node0:
    <<: *node
    command: >-
      run --nnodes 2 --node-rank 0 --master-addr node0 --max-restarts 3
      train -c configs/quickstart.yaml --resume
    volumes: ["runs:/work/runs"]
  node1:
    <<: *node
    command: >-
      run --nnodes 2 --node-rank 1 --master-addr node0 --max-restarts 3
      train -c configs/quickstart.yaml --resume

volumes:
  runs:
