"""Kafka's console producer and consumer. CLASSPATH has their jars."""

import subprocess
import sys

from commands import BROKERS, SETTINGS, consume_by_tool, print_error, serve


def tool(name, topic):
    java = ["java", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [*java, f"org.apache.kafka.tools.{name}", "--bootstrap-server", BROKERS, "--topic", topic]


def produce(topic, codec, files):
    options = [] if codec == "default" else ["--compression-codec", codec]
    lines = b"".join(file.read_bytes() + b"\n" for file in files)
    command = [*tool("ConsoleProducer", topic), *SETTINGS, *options]
    print_error(subprocess.run(command, input=lines, stdout=sys.stderr, check=False).returncode)


def consume(topic, first, last, isolation):
    options = [] if isolation == "default" else ["--isolation-level", isolation]
    command = [*tool("consumer.ConsoleConsumer", topic), "--partition", "0", *options]
    command += ["--formatter-property", "print.offset=true"]
    consume_by_tool(lambda offset: [*command, "--offset", str(offset)], first, last)


serve(produce, consume)
