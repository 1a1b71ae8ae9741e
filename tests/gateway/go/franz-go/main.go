// The franz-go client.
package main

import (
	"context"
	"log"

	"gateway-clients/commands"
	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type client struct{}

func (client) Produce(topic, codec string, values [][]byte) {
	options := []kgo.Opt{kgo.SeedBrokers(commands.Brokers()...)}
	for name, value := range commands.Settings() {
		switch name {
		case "kgo.ProducerBatchMaxBytes":
			options = append(options, kgo.ProducerBatchMaxBytes(int32(value)))
		case "kgo.MaxBufferedRecords":
			options = append(options, kgo.MaxBufferedRecords(value))
		default:
			log.Fatal("unknown setting: ", name)
		}
	}
	if codec != "default" {
		options = append(options, kgo.ProducerBatchCompression(codecs[codec]))
	}
	producer := commands.Must(kgo.NewClient(options...))
	defer producer.Close()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: value})
	}
	commands.PrintError(producer.ProduceSync(context.Background(), records...).FirstErr())
}

func (client) Consume(topic string, first, last int64, readCommitted bool) {
	options := []kgo.Opt{
		kgo.SeedBrokers(commands.Brokers()...),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(first)}}),
	}
	if readCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	consumer := commands.Must(kgo.NewClient(options...))
	defer consumer.Close()
	for offset := int64(-1); offset < last; {
		fetches := consumer.PollFetches(context.Background())
		fetches.EachRecord(func(record *kgo.Record) {
			commands.PrintRecord(record.Offset, record.Value)
			offset = record.Offset
		})
		fetches.EachError(func(_ string, _ int32, err error) { commands.PrintError(err) })
	}
}

func main() {
	commands.Serve(client{})
}
