package activemq

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

const statisticsPrefix = "ActiveMQ.Statistics."

// statistics are one reply of Classic's plugin, as text.
type statistics map[string]string

func (s statistics) number(name string) int64 {
	n, _ := strconv.ParseInt(s[name], 10, 64) // zero if it is missing
	return n
}

// askPlugin sends Classic's statistics plugin a question, and returns its replies. It then sends a message of
// its own to the reply queue. The plugin answers before the question is confirmed, so that message marks the
// end, also where no answer comes.
func (c *connection) askPlugin(ctx context.Context, a address) (all []statistics, err error) {
	question := &amqp.Message{Value: "", Properties: &amqp.MessageProperties{To: new(c.addressText(a))}}
	next, err := c.request(ctx, question)
	if err == nil {
		end := &amqp.MessageProperties{To: question.Properties.ReplyTo, CorrelationID: question.Properties.CorrelationID}
		err = c.management.sender.Send(ctx, &amqp.Message{Value: "end", Properties: end}, nil)
	}
	for err == nil {
		var reply *amqp.Message
		reply, err = next()
		if err != nil || reply.Value == "end" {
			break
		}
		fields, _ := reply.Value.(map[string]any)
		s := statistics{}
		for name, value := range fields {
			s[name] = fmt.Sprint(value)
		}
		all = append(all, s)
	}
	return all, err
}

// findPlugin returns errNoPlugin unless the plugin answers. It asks on a topic, where a question that nobody
// takes does not stay.
func (c *connection) findPlugin(ctx context.Context) error {
	all, err := c.askPlugin(ctx, topicAt(statisticsPrefix+"Broker"))
	if err == nil && len(all) == 0 {
		return errNoPlugin
	}
	return err
}

// statisticsOf asks Classic for a queue's counts.
func (c *connection) statisticsOf(ctx context.Context, queue string) (queueState, error) {
	all, err := c.askPlugin(ctx, queueAt(statisticsPrefix+"Destination."+queue))
	for _, s := range all {
		if s["destinationName"] == c.addressText(queueAt(queue)) {
			return queueState{
				messages: s.number("size"), delivering: s.number("inflightCount"), consumers: int(s.number("consumerCount")), memoryLimit: s.number("memoryLimit"),
			}, err
		}
	}
	if err == nil {
		err = broker.ErrNoDestination
	}
	return queueState{}, err
}

// errUnlisted comes without JMX, and when a subscriber leaves while the plugin lists them.
var errUnlisted = errors.New("the broker does not list its subscribers")

// subscribers asks Classic for the client ids of a destination's consumers.
func (c *connection) subscribers(ctx context.Context, topic string) (ids []string, err error) {
	all, err := c.askPlugin(ctx, topicAt(statisticsPrefix+"Subscription"))
	if _, refused := errors.AsType[*amqp.Error](err); refused {
		return nil, errUnlisted
	}
	for _, s := range all {
		if s["destinationName"] == topic {
			ids = append(ids, s["clientId"])
		}
	}
	return ids, err
}
