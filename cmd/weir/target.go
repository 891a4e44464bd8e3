package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/verify/proxy"
)

const schemes = "kafka://, amqp[s]://, rocketmq://, pulsar[+ssl]:// or activemq[s]://"

// A target is the flags that say what a command works on.
type target struct {
	url     string
	topics  []string
	renames []string
	kafka   kafka.Settings
	via     string // a drill's relay
}

// addURLFlags is for a command that must not touch what a config file's groups use.
func (t *target) addURLFlags(flags *pflag.FlagSet) {
	addConfigFlag(flags)
	define(flags, &t.url, parseText, "broker", "URL", "", schemes+", and then [USER:PASSWORD@]HOST:PORT[,HOST:PORT]")
}

func (t *target) addBrokerFlags(flags *pflag.FlagSet) {
	t.addURLFlags(flags)
	flags.String(subscriptionFlag, "", "`name` of one of the config file's subscriptions")
	flags.StringSliceVar(&t.renames, "rename", nil, "`ROLE=NAME` for one of weir's own topics, queues or exchanges; weir setup --print has the roles")
}

func (t *target) addFlags(flags *pflag.FlagSet) {
	t.addBrokerFlags(flags)
	flags.StringSliceVar(&t.topics, "topic", nil, "`name` of the topic or queue; also --queue")
}

// open does no I/O.
func (t *target) open(amqpOpts ...rabbitmq.Option) (broker.Broker, error) {
	for i, topic := range t.topics {
		t.topics[i] = strings.TrimSpace(topic)
	}
	var dial broker.Dialer
	if t.via != "" && drivers.TakesDialer(t.url) {
		dial = proxy.Dial(t.via)
	}
	b, err := t.openWith(dial, amqpOpts...)
	for i := 0; err == nil && i < len(t.topics); i++ {
		t.topics[i] = b.Traits().Canonical(t.topics[i])
	}
	return b, err
}

func (t *target) openWith(dial broker.Dialer, amqpOpts ...rabbitmq.Option) (broker.Broker, error) {
	switch kind := drivers.Kind(t.url); {
	case t.url == "":
		return nil, errors.New("--broker is missing; give a URL such as kafka://localhost:9092 or amqp://localhost:5672/")
	case kind == "":
		return nil, errors.New("--broker must start with " + schemes)
	case kind != "rabbitmq" && len(amqpOpts) > 0:
		return nil, errors.New("--bind, --management and the --queue-* limits are for RabbitMQ, and --broker is " + kind)
	case kind != "kafka" && t.kafka != (kafka.Settings{}):
		return nil, errors.New("--assignor, --instance-id, --client-id, --rack, --commit-interval and the --fetch-* settings are for Kafka, and --broker is " + kind)
	}
	names, err := parseNames(t.renames)
	if err != nil {
		return nil, err
	}
	return drivers.OpenWith(t.url, drivers.Options{Dialer: dial, Names: names, Kafka: []kafka.Option{kafka.WithSettings(t.kafka)}, RabbitMQ: amqpOpts})
}

// parseNames also takes "ROLE: NAME", as the config file has it.
func parseNames(texts []string) (broker.Names, error) {
	names := broker.Names{}
	for _, text := range texts {
		i := strings.IndexAny(text, "=:")
		if i < 0 || strings.TrimSpace(text[i+1:]) == "" {
			return nil, fmt.Errorf("--rename: %.300q is not ROLE=NAME, such as retry=payments.{topic}.retry", text)
		}
		role := broker.Role(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text[:i])), "_", "-"))
		if role == "dead-letter" || role == "dlq" {
			return nil, errors.New("--rename: the dead letters have a setting of their own, --dead-letter")
		} else if names[role] != "" {
			return nil, fmt.Errorf("--rename has %.60q twice; keep one", role)
		}
		names[role] = strings.TrimSpace(text[i+1:])
	}
	return names, nil
}

// logFlags say how a command logs.
type logFlags struct {
	level  slog.Level
	format string
}

func (l *logFlags) addFlags(flags *pflag.FlagSet) {
	define(flags, &l.level, parseLevel, "log-level", "level", "info", "debug, info, warn or error")
	defineChoice(flags, &l.format, "log-format", "format", "text or json", "text", "json")
}

func parseLevel(text string) (level slog.Level, err error) {
	if level.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(text), "ing"))) != nil {
		return 0, fmt.Errorf("%q is not debug, info, warn or error", text)
	}
	return level, nil
}

// logger does not let a writer that blocks, such as a full pipe, hold up the work.
func (l *logFlags) logger(w io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: l.level}
	if l.format == "json" {
		return logqueue.New(slog.NewJSONHandler(w, opts)).Logger()
	}
	return logqueue.New(slog.NewTextHandler(w, opts)).Logger()
}
