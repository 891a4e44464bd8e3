package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/broker/rabbitmq"
)

// Broker is the settings that name a broker, and the topics on it that a command works on.
type Broker struct {
	URL          string
	Topics       []string
	TopicPattern string
	Renames      []string // the values of --rename

	// Dialer, if set, makes the connections. No flag sets it.
	Dialer broker.Dialer

	kafka kafka.Settings
}

// AddURLFlags defines only --config and --broker, for a command that must not touch the topics of a config file's groups.
func (b *Broker) AddURLFlags(flags *pflag.FlagSet) {
	AddConfigFlag(flags)
	Define(flags, &b.URL, ParseText, "broker", "URL", "", "the broker: "+drivers.Schemes+", and then [USER:PASSWORD@]HOST:PORT[,HOST:PORT]")
}

// AddFlags defines --config, --broker, --subscription and --rename.
func (b *Broker) AddFlags(flags *pflag.FlagSet) {
	b.AddURLFlags(flags)
	flags.String(subscriptionFlag, "", "use only the config file's subscription of this `name`")
	flags.StringSliceVar(&b.Renames, "rename", nil, "`ROLE=NAME` gives one of weir's own topics, queues or exchanges another name; weir setup --print lists the roles")
}

// AddTopicFlag defines --topic, whose help differs from one command to the next.
func (b *Broker) AddTopicFlag(flags *pflag.FlagSet, usage string) {
	flags.StringSliceVar(&b.Topics, "topic", nil, usage)
}

// AddPatternFlag defines --topic-pattern.
func (b *Broker) AddPatternFlag(flags *pflag.FlagSet, usage string) {
	Define(flags, &b.TopicPattern, ParseText, "topic-pattern", "REGEX", "", usage)
}

// Open returns the driver for b.URL, and rewrites b.Topics as that broker spells them. It does no I/O.
func (b *Broker) Open(rabbitOpts ...rabbitmq.Option) (broker.Broker, error) {
	kind := drivers.Kind(b.URL)
	switch {
	case b.URL == "":
		return nil, errors.New("--broker is missing; give a URL such as kafka://localhost:9092 or amqp://localhost:5672/")
	case kind == "":
		return nil, errors.New("--broker must start with " + drivers.Schemes)
	case kind != "rabbitmq" && len(rabbitOpts) > 0:
		return nil, errors.New("--bind, --management and the --queue-* limits are for RabbitMQ, and --broker is " + kind)
	case kind != "kafka" && b.kafka != (kafka.Settings{}):
		return nil, errors.New("--assignor, --instance-id, --client-id, --rack, --commit-interval and the --fetch-* settings are for Kafka, and --broker is " + kind)
	}
	names, err := parseRenames(b.Renames)
	if err != nil {
		return nil, err
	}
	driver, err := drivers.OpenWith(b.URL, drivers.Options{
		Dialer: b.Dialer, Names: names, Kafka: []kafka.Option{kafka.WithSettings(b.kafka)}, RabbitMQ: rabbitOpts,
	})
	if err != nil {
		return nil, err
	}
	for i, topic := range b.Topics {
		b.Topics[i] = driver.Traits().Canonical(strings.TrimSpace(topic))
	}
	return driver, nil
}

// parseRenames reads pairs of "ROLE=NAME", or of "ROLE: NAME" as the config file has them.
func parseRenames(texts []string) (broker.Names, error) {
	names := broker.Names{}
	for _, text := range texts {
		roleText, name, ok := cutPair(text)
		if !ok || name == "" {
			return nil, fmt.Errorf("--rename: %.300q is not ROLE=NAME, such as retry=payments.{topic}.retry", text)
		}
		role := broker.Role(strings.ReplaceAll(strings.ToLower(roleText), "_", "-"))
		if role == "dead-letter" || role == "dlq" {
			return nil, errors.New("--rename: the dead letters have a setting of their own, --dead-letter")
		}
		if names[role] != "" {
			return nil, fmt.Errorf("--rename has %.60q twice; keep one", role)
		}
		names[role] = name
	}
	return names, nil
}
