// Package commands reads the arguments and commands that harness.py describes.
package commands

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// A Client carries out the commands.
type Client interface {
	Produce(topic, codec string, values [][]byte)
	Consume(topic string, first, last int64, readCommitted bool)
}

// Brokers returns the address to bootstrap from.
func Brokers() []string {
	return []string{os.Args[1]}
}

// Settings returns the producer's settings.
func Settings() map[string]int {
	settings := map[string]int{}
	for _, argument := range os.Args[2:] {
		name, value, _ := strings.Cut(argument, "=")
		settings[name] = Must(strconv.Atoi(value))
	}
	return settings
}

// Serve runs the commands on standard input.
func Serve(client Client) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		switch words := strings.Split(lines.Text(), "\t"); words[0] {
		case "produce":
			var values [][]byte
			for _, file := range words[3:] {
				values = append(values, Must(os.ReadFile(file)))
			}
			client.Produce(words[1], words[2], values)
		case "consume":
			first, last := Must(strconv.ParseInt(words[2], 10, 64)), Must(strconv.ParseInt(words[3], 10, 64))
			client.Consume(words[1], first, last, words[4] == "read_committed")
		default:
			log.Fatal("unknown command: ", words[0])
		}
		fmt.Println("done")
	}
}

// PrintRecord reports a record that the application got.
func PrintRecord(offset int64, value []byte) {
	fmt.Printf("%d %x\n", offset, sha256.Sum256(value))
}

// PrintError reports an error that the application got, if there is one.
func PrintError(err error) {
	if err != nil {
		fmt.Printf("error %q\n", err)
	}
}

// Must ends the program on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
