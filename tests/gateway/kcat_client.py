"""kcat."""

import subprocess

from commands import BROKERS, SETTINGS, consume_by_tool, print_error, serve


def produce(topic, codec, files):
    options = [] if codec == "default" else ["-z", codec]
    status = subprocess.call(["kcat", "-P", "-b", BROKERS, "-t", topic, *SETTINGS, *options, *files])
    print_error(status)


def consume(topic, first, last, isolation):
    options = [] if isolation == "default" else ["-X", f"isolation.level={isolation}"]
    command = ["kcat", "-C", "-b", BROKERS, "-t", topic, "-p", "0", "-u", "-f", r"Offset:%o\t%s\n", *options]
    consume_by_tool(lambda offset: [*command, "-o", str(offset)], first, last)


serve(produce, consume)
