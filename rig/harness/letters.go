package harness

import (
	"fmt"
	"strconv"
	"time"

	"github.com/weir/weir/broker"
)

// MakeDeadLetter gives m the headers of the nth dead letter of a topic, whose group has the same name. The letters have three kinds of error.
func MakeDeadLetter(m *broker.Message, topic string, n int) {
	for name, value := range map[string]string{
		broker.HeaderFormat: "1", broker.HeaderReason: "exhausted", broker.HeaderAttempts: "8", broker.HeaderGroup: topic, broker.HeaderTopic: topic,
		broker.HeaderID: strconv.Itoa(n), broker.HeaderOrderKey: string(m.Key), broker.HeaderFailedAt: time.Now().Format(time.RFC3339Nano),
		broker.HeaderError: fmt.Sprintf("HTTP 50%d: order %d has no price", n%3, n),
	} {
		m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(value)})
	}
}
