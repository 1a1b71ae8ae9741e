import asyncio
import contextlib
import io

from conftest import MIB, payload
from kafka_claim_check import aio


def test_records_round_trip_and_only_ack_marks_them_done(topic, tmp_path):
    async def main():
        async with aio.Producer(topic.config, topic.store) as producer:
            values = [payload(2 * MIB), io.BytesIO(payload(3 * MIB)), b"last"]
            deliveries = [await producer.produce(topic.name, value, partition=0) for value in values]
            assert [delivered.offset() for delivered in await asyncio.gather(*deliveries)] == [0, 1, 2]
        async with topic.assigned(aio.Consumer, lazy=True) as consumer:
            first, second, _ = [await anext(consumer) for _ in values]
            assert await first.reader().read() == payload(2 * MIB)
            await second.save(tmp_path / "saved")
            first.ack()
            assert await consumer.poll(0.1) is None

    asyncio.run(main())
    assert (tmp_path / "saved").read_bytes() == payload(3 * MIB) and topic.committed() == 1


def test_a_cancelled_poll_loses_no_record(topic):
    topic.fill(*range(101, 301))

    async def main():
        offsets, cancelled = [], 0
        async with topic.assigned(aio.Consumer) as consumer:
            while len(offsets) < 200:
                task = asyncio.create_task(consumer.poll())
                for _ in range((cancelled + len(offsets)) % 5):
                    await asyncio.sleep(0)
                cancelled += task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    offsets.append((await task).offset())
        assert offsets == list(range(200)) and cancelled > 0

    asyncio.run(main())


def test_a_cancelled_read_loses_no_bytes(topic):
    topic.fill(40 * MIB)

    async def main():
        async with topic.assigned(aio.Consumer, lazy=True) as consumer:
            reader, cancelled = (await anext(consumer)).reader(), 0
            while True:
                task = asyncio.create_task(reader.read())
                await asyncio.sleep(0)
                cancelled += task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    return await task, cancelled

    received, cancelled = asyncio.run(main())
    assert len(received) == 40 * MIB and cancelled > 0
    assert received == payload(40 * MIB)


def test_batches_keep_their_order(tmp_path):
    async def main():
        store, records = aio.PayloadStore(tmp_path, threshold=10), [(payload(size), []) for size in range(30)]
        carried = [record async for record in store.check_in_all("t", records)]
        assert [record async for record in store.check_out_all(carried)] == records != carried

    asyncio.run(main())
