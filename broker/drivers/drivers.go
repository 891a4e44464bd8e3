// Package drivers opens whichever broker a URL names, so that a program changes brokers by changing
// that. It links every driver's client, and the AWS SDK's credentials for Amazon MSK. A program that needs one
// broker can import that driver alone.
package drivers

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/activemq"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/broker/pulsar"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/broker/rocketmq"
	"github.com/weir/weir/internal/base/brokerurl"
)

// Options are what OpenWith passes on.
type Options struct {
	// Dialer, if set, makes every connection. See TakesDialer.
	Dialer broker.Dialer

	// TLS, if set, takes the place of the URL's settings.
	TLS *tls.Config

	// Names rename weir's own topics, queues and exchanges.
	Names broker.Names

	// Each of these is used only by its driver.
	Kafka    []kafka.Option
	RabbitMQ []rabbitmq.Option
}

// Open checks a URL and returns its Broker, without connecting.
func Open(url string) (broker.Broker, error) { return OpenWith(url, Options{}) }

// TakesDialer reports whether a URL's driver can use Options.Dialer. Pulsar's cannot, since its client makes
// its own connections.
func TakesDialer(url string) bool { return Kind(url) != "pulsar" }

// Schemes lists the URL schemes that Kind knows, for help texts and errors.
const Schemes = "kafka://, amqp[s]://, rocketmq://, pulsar[+ssl]:// or activemq[s]://"

// Kind returns the Traits.Name of a URL's broker, or "" if it names none.
func Kind(url string) string {
	return map[string]string{
		"kafka": "kafka", "amqp": "rabbitmq", "amqps": "rabbitmq", "rocketmq": "rocketmq",
		"pulsar": "pulsar", "pulsar+ssl": "pulsar", "activemq": "activemq", "activemqs": "activemq",
	}[brokerurl.Scheme(url)]
}

// OpenWith is Open with options.
func OpenWith(url string, o Options) (broker.Broker, error) {
	if o.Dialer == nil {
		o.Dialer = new(net.Dialer).DialContext
	} else if !TakesDialer(url) {
		return nil, errors.New("pulsar: its client takes no dialer")
	}
	switch Kind(url) {
	case "kafka":
		credentials := kafka.WithAWSCredentials(new(defaultAWSCredentials).get)
		return opened(kafka.Open(url, append(common(&o, kafka.WithTLS, kafka.WithNames, kafka.WithDialer(o.Dialer), credentials), o.Kafka...)...))
	case "rabbitmq":
		return opened(rabbitmq.Open(url, append(common(&o, rabbitmq.WithTLS, rabbitmq.WithNames, rabbitmq.WithDialer(o.Dialer)), o.RabbitMQ...)...))
	case "rocketmq":
		return opened(rocketmq.Open(url, common(&o, rocketmq.WithTLS, rocketmq.WithNames, rocketmq.WithDialer(o.Dialer))...))
	case "pulsar":
		return opened(pulsar.Open(url, common(&o, pulsar.WithTLS, pulsar.WithNames)...))
	case "activemq":
		return opened(activemq.Open(url, common(&o, activemq.WithTLS, activemq.WithNames, activemq.WithDialer(o.Dialer))...))
	}
	return nil, errors.New("the broker's URL must start with " + Schemes)
}

// common appends to opts the options that every driver has.
func common[Option any](o *Options, withTLS func(*tls.Config) Option, withNames func(broker.Names) Option, opts ...Option) []Option {
	if o.TLS != nil {
		opts = append(opts, withTLS(o.TLS))
	}
	return append(opts, withNames(o.Names))
}

// opened returns a nil interface beside an error, where the driver's Open gave a nil pointer.
func opened(b broker.Broker, err error) (broker.Broker, error) {
	if err != nil {
		return nil, err
	}
	return b, nil
}
