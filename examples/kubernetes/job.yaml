# Trains on one preemptible node, with the run folder in a bucket. Each new pod continues the run.
#
#   kubectl create configmap cairn-config --from-file=run.yaml
#   kubectl create secret generic cairn-bucket --from-literal=AWS_ACCESS_KEY_ID=... \
#     --from-literal=AWS_SECRET_ACCESS_KEY=... --from-literal=AWS_REGION=...
#   kubectl apply -f job.yaml
#
# Set the image, which docker/Dockerfile makes, the bucket, the GPUs and the volume with your data.
apiVersion: batch/v1
kind: Job
metadata:
  name: cairn
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed  # The old pod finishes its upload before the new one starts.
  podFailurePolicy:
    rules:
      - action: Ignore  # Preempted or evicted.
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore  # Stopped and saved.
        onExitCodes: {operator: In, values: [75]}
      - action: FailJob  # A wrong config or bucket.
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # Enough for a step and an upload.
      containers:
        - name: cairn
          image: cairn:cuda
          args: [run, --nproc-per-node=auto, --max-restarts=3, train, -c, /etc/cairn/run.yaml,
                 --resume, --output, "s3://my-bucket/my-run", --set=checkpoint.grace_period_s=120]
          envFrom: [{secretRef: {name: cairn-bucket}}]
          resources:
            limits: {nvidia.com/gpu: 4}
          volumeMounts:
            - {name: config, mountPath: /etc/cairn}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: staging, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: config, configMap: {name: cairn-config}}
        - {name: data, persistentVolumeClaim: {claimName: my-data}}
        - {name: staging, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}  # For NCCL.
