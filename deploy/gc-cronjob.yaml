# Cleanup, once a day. Read docs/cleanup.md first, and try it once without --delete.
# Build the image from the Dockerfile, and give the service account gc's rights in the store.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: claim-check-gc
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A refusal needs someone to look at it, so alert on a job that has failed.
      backoffLimit: 1
      template:
        spec:
          serviceAccountName: claim-check-gc
          restartPolicy: Never
          containers:
            - name: gc
              image: claim-check:0.1.0
              args: [gc, --brokers, "kafka:9092", --store, "s3://bucket/payloads", --all-topics, --delete]
              env:
                - {name: AWS_REGION, value: eu-west-1}
              securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}
