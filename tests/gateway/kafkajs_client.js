// The kafkajs client. harness.py describes the arguments, input and output.
const { createHash, randomUUID } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { CompressionTypes, Kafka } = require("kafkajs");

const kafka = new Kafka({
  brokers: [process.argv[2]],
  // Its own logger writes to standard output.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

const printError = (error) => console.log(`error ${JSON.stringify(String(error))}`);

async function produce(topic, codec, ...files) {
  const producer = kafka.producer();
  await producer.connect();
  const compression = { default: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  const messages = files.map((file) => ({ value: readFileSync(file) }));
  await producer.send({ topic, compression, messages }).catch(printError);
  await producer.disconnect();
}

// An error stops the consumer. The next one goes on from the offset that the group has committed.
async function consume(topic, first, last) {
  const groupId = randomUUID();
  const admin = kafka.admin();
  await admin.connect();
  await admin.setOffsets({ groupId, topic, partitions: [{ partition: 0, offset: first }] });
  await admin.disconnect();
  for (let isDone = false; !isDone; ) {
    // It reads only committed records by default. The short wait lets it stop sooner.
    const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
    await consumer.connect();
    await consumer.subscribe({ topic });
    isDone = await new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, ({ payload }) => {
        printError(payload.error);
        if (!payload.restart) resolve(false);
      });
      const eachMessage = async ({ message }) => {
        console.log(message.offset, createHash("sha256").update(message.value).digest("hex"));
        if (Number(message.offset) >= Number(last)) resolve(true);
      };
      consumer.run({ eachMessage }).catch(reject);
    });
    await consumer.disconnect();
  }
}

async function main() {
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, ...words] = line.split("\t");
    await { produce, consume }[command](...words);
    console.log("done");
  }
}

main();
