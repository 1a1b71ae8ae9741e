"""The sequential group's member in Python. bindings.rs has its arguments."""

import json
import logging
import os
import sys
import threading
import time
import zlib

from kafka_claim_check import ClaimCheckError, Consumer, PayloadStore, UnavailableError

OPTION = "claim.check.store.option."
path, process, topic, url, *pairs = sys.argv[1:]
properties = dict(pair.split("=", 1) for pair in pairs)
options = {name.removeprefix(OPTION): properties.pop(name) for name in list(properties) if name.startswith(OPTION)}
stop = threading.Event()


def record(kind, fields):
    entry = {"micros": time.time_ns() // 1000, "process": int(process), "event": {kind: fields}}
    history.write(json.dumps(entry).encode() + b"\n")


def on_assign(_, partitions):
    for assigned in partitions:
        record("Restarted", assigned.partition)


def restart_after_a_missed_reply(line):
    """The Rust members do the same. member.rs says why."""
    if "group.protocol" in properties and "REQTMOUT" in line.getMessage() and "GroupCoordinator" in line.getMessage():
        stop.set()
    return True


def consume(consumer):
    while not stop.is_set():
        try:
            message = consumer.poll(0.2)
        except ClaimCheckError as error:
            print(error, file=sys.stderr)
            if error.record is not None and not isinstance(error, UnavailableError):
                record("Unresolved", ["Sequential", [error.partition, error.offset], type(error).__name__])
                consumer.skip(error)
            continue
        if message is not None:
            fields = ["Sequential", [message.partition(), message.offset()], json.loads(dict(message.headers())["id"])]
            record("Handed", fields)
            record("Done", [*fields, zlib.crc32(message.value())])


logging.basicConfig()
logging.root.handlers[0].addFilter(restart_after_a_missed_reply)
threading.Thread(target=lambda: (os.read(0, 1), stop.set()), daemon=True).start()
with open(path, "ab", buffering=0) as history:
    try:
        with Consumer(properties, PayloadStore(url, options=options, retry_for=2)) as member:
            member.subscribe([topic], on_assign=on_assign)
            consume(member)
    except ClaimCheckError as failure:
        print(failure, file=sys.stderr)
        sys.exit(3)
