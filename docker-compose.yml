# Kafka and S3 for development, on the ports of scripts/services. Add HDFS with `--profile hdfs`.
# `--profile gateway` builds the command, and runs a gateway to both at 127.0.0.1:19000.
#
#   docker compose up --detach --wait
#   export AWS_ENDPOINT=http://127.0.0.1:8333 AWS_ACCESS_KEY_ID=claim-check AWS_SECRET_ACCESS_KEY=claim-check-secret
name: kafka-claim-check

x-health: &health
  interval: 3s
  timeout: 15s
  retries: 40

x-hadoop: &hadoop
  image: apache/hadoop:3.4.1
  profiles: [hdfs]
  # A client connects to the DataNode at the address that the NameNode saw, so both must be on the host's loopback.
  # Docker Desktop needs host networking switched on.
  network_mode: host
  environment:
    ENSURE_NAMENODE_DIR: /tmp/hadoop/dfs/name
    CORE-SITE.XML_fs.defaultFS: hdfs://127.0.0.1:8020
    CORE-SITE.XML_hadoop.tmp.dir: /tmp/hadoop
    HDFS-SITE.XML_dfs.replication: "1"
    HDFS-SITE.XML_dfs.permissions.enabled: "false"
    HDFS-SITE.XML_dfs.namenode.http-address: 127.0.0.1:9870
    HDFS-SITE.XML_dfs.datanode.hostname: 127.0.0.1
    HDFS-SITE.XML_dfs.datanode.address: 127.0.0.1:9866
    HDFS-SITE.XML_dfs.datanode.ipc.address: 127.0.0.1:9867
    HDFS-SITE.XML_dfs.datanode.http.address: 127.0.0.1:9864

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:9092"]

  s3:
    image: chrislusf/seaweedfs:4.18
    command: >-
      server -dir=/data -ip.bind=0.0.0.0 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.port=8333 -s3.port.iceberg=0
    ports: ["127.0.0.1:8333:8333"]
    environment:
      AWS_ACCESS_KEY_ID: claim-check
      AWS_SECRET_ACCESS_KEY: claim-check-secret
    healthcheck:
      <<: *health
      # Healthy means that the bucket exists, so the check makes it.
      test:
        - CMD-SHELL
        - >-
          wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
          (echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -q claim-check ||
          { echo s3.bucket.create -name claim-check | weed shell -master=127.0.0.1:9333; false; })

  gateway:
    build: .
    profiles: [gateway]
    # Kafka advertises the host's loopback. Docker Desktop needs host networking switched on.
    network_mode: host
    command: [gateway]
    environment:
      CLAIM_CHECK_BROKERS: 127.0.0.1:9092
      CLAIM_CHECK_STORE: s3://claim-check/payloads
      CLAIM_CHECK_METRICS: 127.0.0.1:9404
      AWS_ENDPOINT: http://127.0.0.1:8333
      AWS_ACCESS_KEY_ID: claim-check
      AWS_SECRET_ACCESS_KEY: claim-check-secret
    stop_grace_period: 30s
    depends_on:
      kafka:
        condition: service_healthy
      s3:
        condition: service_healthy

  namenode:
    <<: *hadoop
    command: [hdfs, namenode]
    healthcheck:
      <<: *health
      test: [CMD, hdfs, dfs, -ls, /]

  datanode:
    <<: *hadoop
    command: [hdfs, datanode]
    depends_on:
      namenode:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "hdfs dfsadmin -report -live | grep -q 'Live datanodes (1)'"]
