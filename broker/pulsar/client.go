package pulsar

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
)

// A client opens consumers, producers and readers through the hosts that answer. Pulsar's own client looks topics up at
// each of its hosts in turn, silent or not, and cannot be given others. So there is one of those for each set of hosts.
type client struct {
	broker       *Broker
	dropTrackers sync.Map // of its consumers, by topic and consumer's name

	mu      sync.Mutex
	clients map[string]pulsar.Client // by service URL; nil once it is closed
}

// newClient returns a client, without any I/O.
func (b *Broker) newClient() (*client, error) {
	c := &client{broker: b, clients: map[string]pulsar.Client{}}
	_, err := c.forService(b.service)
	return c, err
}

// forService returns Pulsar's client for a service URL, and makes it on first use.
func (c *client) forService(service string) (pulsar.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients == nil {
		return nil, errors.New("the client is closed")
	}
	if made := c.clients[service]; made != nil {
		return made, nil
	}
	opts, err := c.broker.clientOptions()
	if err != nil {
		return nil, err
	}
	if opts.URL == c.broker.service { // unless the user's own options name another
		opts.URL = service
	}
	opts.Logger = log.NewLoggerWithSlog(slog.New(logWatcher{client: c, connected: new(sync.Map)}))
	made, err := pulsar.NewClient(opts)
	if err == nil {
		c.clients[service] = made
	}
	return made, err
}

func (c *client) Subscribe(opts pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	answering, err := c.forService(c.broker.answeringService())
	if err != nil {
		return nil, err
	}
	return answering.Subscribe(opts)
}

func (c *client) CreateProducer(opts pulsar.ProducerOptions) (pulsar.Producer, error) {
	answering, err := c.forService(c.broker.answeringService())
	if err != nil {
		return nil, err
	}
	return answering.CreateProducer(opts)
}

func (c *client) CreateReader(opts pulsar.ReaderOptions) (pulsar.Reader, error) {
	answering, err := c.forService(c.broker.answeringService())
	if err != nil {
		return nil, err
	}
	return answering.CreateReader(opts)
}

func (c *client) Close() {
	c.mu.Lock()
	clients := c.clients
	c.clients = nil
	c.mu.Unlock()
	for _, one := range clients {
		one.Close()
	}
}
