# The gateway beside an application, which reaches it on loopback. It needs Kubernetes 1.29 or later.
# Build the image from the Dockerfile, and give the service account a producer's and a consumer's rights in the store.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: viewer
spec:
  selector:
    matchLabels: {app: viewer}
  template:
    metadata:
      labels: {app: viewer}
    spec:
      serviceAccountName: viewer
      # The gateway drains for up to 25 seconds, after the application has stopped.
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: gateway
          image: claim-check:0.1.0
          # This makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          args: [gateway, --brokers, "kafka:9092", --store, "s3://bucket/payloads", --metrics, "0.0.0.0:9404"]
          env:
            - {name: AWS_REGION, value: eu-west-1}
          startupProbe:
            httpGet: {path: /health, port: 9404}
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests: {memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}
      containers:
        - name: viewer
          image: your-application
          env:
            - {name: BOOTSTRAP_SERVERS, value: "127.0.0.1:19000"}
