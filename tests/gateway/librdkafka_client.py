"""The librdkafka client, by way of confluent-kafka."""

from contextlib import closing

from commands import BROKERS, SETTINGS, print_error, print_record, serve
from confluent_kafka import Consumer, Producer, TopicPartition


def produce(topic, codec, files):
    config = dict(setting.split("=") for setting in SETTINGS)
    if codec != "default":
        config["compression.type"] = codec
    producer = Producer({"bootstrap.servers": BROKERS, **config})
    for file in files:
        producer.produce(topic, file.read_bytes(), on_delivery=lambda error, _: print_error(error))
    producer.flush()


def consume(topic, first, last, isolation):
    config = {} if isolation == "default" else {"isolation.level": isolation}
    with closing(Consumer({"bootstrap.servers": BROKERS, "group.id": topic, **config})) as consumer:
        consumer.assign([TopicPartition(topic, 0, first)])
        while True:
            message = consumer.poll()
            if message.error():
                print_error(message.error())
                continue
            print_record(message.offset(), message.value())
            if message.offset() >= last:
                return


serve(produce, consume)
