// The sarama client.
package main

import (
	"log"

	"gateway-clients/commands"
	"github.com/IBM/sarama"
)

type client struct{}

func (client) Produce(topic, codec string, values [][]byte) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	for name, value := range commands.Settings() {
		switch name {
		case "config.Producer.MaxMessageBytes":
			config.Producer.MaxMessageBytes = value
		case "config.Producer.Flush.MaxMessages":
			config.Producer.Flush.MaxMessages = value
		default:
			log.Fatal("unknown setting: ", name)
		}
	}
	if codec != "default" {
		commands.PrintError(config.Producer.Compression.UnmarshalText([]byte(codec)))
	}
	producer := commands.Must(sarama.NewSyncProducer(commands.Brokers(), config))
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, value := range values {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Value: sarama.ByteEncoder(value)})
	}
	if failures, ok := producer.SendMessages(messages).(sarama.ProducerErrors); ok {
		for _, failure := range failures {
			commands.PrintError(failure)
		}
	}
}

func (client) Consume(topic string, first, last int64, readCommitted bool) {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	if readCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	consumer := commands.Must(sarama.NewConsumer(commands.Brokers(), config))
	defer consumer.Close()
	partition := commands.Must(consumer.ConsumePartition(topic, 0, first))
	defer partition.Close()
	for {
		select {
		case message := <-partition.Messages():
			commands.PrintRecord(message.Offset, message.Value)
			if message.Offset >= last {
				return
			}
		case err := <-partition.Errors():
			commands.PrintError(err)
		}
	}
}

func main() {
	commands.Serve(client{})
}
