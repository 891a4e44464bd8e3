package scenario

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// An input publishes events of about 200 bytes in bulk, and counts them by key.
// An event's tenant is the part of its key before the hyphen.
type input struct {
	t         *testing.T
	broker    broker.Broker
	topic     string
	published map[string]int
	total     int
	unsent    []broker.Message
}

func (g Target) newInput(t *testing.T) *input {
	return &input{t: t, broker: g.Open(t), topic: g.Create(t), published: map[string]int{}}
}

// add queues a key's next event. The filler is random, so that a broker cannot compress it away.
func (in *input) add(key string) {
	var filler strings.Builder
	for filler.Len() < 150 {
		filler.WriteString(rand.Text())
	}
	body := fmt.Appendf(nil, `{"key":%q,"seq":%d,"tenant":%q,"filler":%q}`, key, in.published[key], lineOf(key), filler.String())
	in.unsent = append(in.unsent, broker.Message{Key: []byte(key), Value: body, ID: rand.Text()})
	in.published[key]++
	in.total++
	if len(in.unsent) == 5000 {
		in.flush()
	}
}

// flush publishes what is queued.
func (in *input) flush() {
	if len(in.unsent) > 0 {
		testkit.Must(in.t, in.broker.Publish(in.t.Context(), in.topic, in.unsent))
	}
	in.unsent = nil
}
