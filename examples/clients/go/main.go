// Sends a message to the topic "orders", and prints every message there that the group "go" has not had yet.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

var nameServer = primitive.NamesrvAddr{"127.0.0.1:9876"}

func main() {
	rlog.SetLogLevel("error")
	if err := send("paid in Go"); err != nil {
		log.Fatal(err)
	}
	if err := receive(); err != nil {
		log.Fatal(err)
	}
}

func send(body string) error {
	sender, err := rocketmq.NewProducer(producer.WithNameServer(nameServer))
	if err != nil {
		return err
	}
	if err := sender.Start(); err != nil {
		return err
	}
	defer sender.Shutdown()

	_, err = sender.SendSync(context.Background(), primitive.NewMessage("orders", []byte(body)))
	return err
}

func receive() error {
	receiver, err := rocketmq.NewPushConsumer(consumer.WithNameServer(nameServer), consumer.WithGroupName("go"))
	if err != nil {
		return err
	}
	// A service would keep running. This program ends once no message has come for two seconds.
	idle := time.NewTimer(30 * time.Second)
	handle := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, message := range messages {
			fmt.Printf("received: %s\n", message.Body)
		}
		idle.Reset(2 * time.Second)
		return consumer.ConsumeSuccess, nil // This result acknowledges the messages.
	}
	if err := receiver.Subscribe("orders", consumer.MessageSelector{}, handle); err != nil {
		return err
	}
	if err := receiver.Start(); err != nil {
		return err
	}
	<-idle.C
	return receiver.Shutdown() // Shutting down commits the group's offsets.
}
