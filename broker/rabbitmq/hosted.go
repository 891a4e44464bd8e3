package rabbitmq

import (
	"regexp"
	"slices"

	"github.com/weir/weir/broker"
)

// amazonMQHost matches the endpoints of Amazon MQ, whose guide says that creating a stream loses data.
var amazonMQHost = regexp.MustCompile(`(?i)\.mq\.[a-z0-9-]+\.(amazonaws\.com(\.cn)?|on\.aws)\.?:\d+$`)

// amazonMQConsumers is the most consumers that Amazon MQ allows a channel by default.
const amazonMQConsumers = 10

var errNoStreams error = noStreamsError{}

// A noStreamsError counts as broker.ErrDenied, since asking again soon would not help.
type noStreamsError struct{}

func (noStreamsError) Error() string {
	return "heartbeats, commands and parked messages are kept in streams, and weir creates none on Amazon MQ, or with streams=false in the URL"
}

func (noStreamsError) Is(target error) bool { return target == broker.ErrDenied }

func isAmazonMQ(hosts []string) bool { return slices.ContainsFunc(hosts, amazonMQHost.MatchString) }

// maxConsumers returns the most consumers that a pool may have at once. Amazon MQ under another host name shows only by
// its lack of streams.
func (b *Broker) maxConsumers() int {
	if b.streams {
		return maxPoolConsumers
	}
	return amazonMQConsumers
}
