package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/lease"
)

// A Subscription is the settings of one consumer in "weir run": some topics, a group and a handler.
type Subscription struct {
	// Name is its name in the config file, or "" if the file lists no subscriptions.
	Name string

	// Consumer has the fields that flags set directly. Resolve completes it.
	Consumer weir.Config

	// CheckHandler fails while the handler cannot be reached. Resolve sets it.
	CheckHandler func(context.Context) error

	// Workers are the pools of its handlers that have any. Resolve sets them, and starts none.
	Workers []WorkerPool

	Broker Broker
	Lease  Lease
	Inbox  Inbox
	Dedupe Dedupe
	OTLP   *url.URL // the collector of traces, or nil

	handler  handlerSettings
	routes   routeList
	canary   weir.Canary
	queue    queueSettings
	registry Registry
	flags    *pflag.FlagSet
}

// Dedupe names the store that remembers which message ids are done.
type Dedupe struct {
	URL       string // "" for none
	Retention time.Duration
}

// Resolve checks the settings against each other, and completes s.Consumer with its broker, its handlers and the defaults.
// It connects to nothing. stdout and stderr get the output of a handler that is a command. Close s even if it fails.
func (s *Subscription) Resolve(log *slog.Logger, stdout, stderr io.Writer) error {
	s.Consumer.Logger = log
	defer func() { s.flags = nil }() // those of 100 subscriptions take megabytes
	if err := errors.Join(s.openBroker(), s.openRegistry(), s.setHandlers(stdout, stderr), s.setHealthCheck()); err != nil {
		return err
	}
	resolved, err := s.Consumer.Resolve()
	if err != nil {
		return withFlagNames(err)
	}
	s.Consumer = resolved
	return errors.Join(s.resolveLease(), s.Inbox.check(), s.checkDedupe(log))
}

// Plan returns what a group of up to maxMembers members needs at the broker. It is called in place of Resolve,
// needs no handler, and connects to nothing. Close s even if it fails.
func (s *Subscription) Plan(maxMembers int) (ops.Plan, error) {
	if err := s.openBroker(); err != nil {
		return ops.Plan{}, withFlagNames(err)
	}
	plan, err := s.Consumer.Plan(maxMembers)
	if err != nil {
		return ops.Plan{}, withFlagNames(err)
	}
	s.Consumer.Group = cmp.Or(s.Consumer.Group, cmp.Or(s.Consumer.Topics...)) // A queue's name is the default of its group's.
	return plan, nil
}

// OpenSource gives s.Consumer only what is needed to read its messages. It is called in place of Resolve,
// needs no group or handler, and connects to nothing. Close s even if it fails.
func (s *Subscription) OpenSource() error {
	return errors.Join(withFlagNames(s.openBroker()), s.openRegistry())
}

// Close closes the broker, if it has been opened.
func (s *Subscription) Close() {
	if s.Consumer.Broker != nil {
		_ = s.Consumer.Broker.Close() // The work is over, so a failure changes nothing.
	}
}

// flagText returns a flag's value as the user wrote it.
func (s *Subscription) flagText(name string) string { return s.flags.Lookup(name).Value.String() }

// openBroker sets the broker and the topics of s.Consumer.
func (s *Subscription) openBroker() error {
	opts, queueErr := s.rabbitMQOptions()
	b, err := s.Broker.Open(opts...)
	if err != nil {
		return errors.Join(queueErr, err)
	}
	s.Consumer.Broker = b
	s.Consumer.Topics = s.Broker.Topics
	s.Consumer.TopicPattern = s.Broker.TopicPattern
	if queueErr != nil {
		return queueErr
	}
	for _, flag := range []string{"key", "id", "tenant"} {
		if b.Traits().Name != "rabbitmq" && strings.EqualFold(s.flagText(flag), broker.RoutingKey) {
			return fmt.Errorf("--%s routing-key is for RabbitMQ; a message on %s has none", flag, b.Traits().Name)
		}
	}
	return nil
}

func (s *Subscription) leaseName() string { return cmp.Or(s.Lease.Name, s.Consumer.Group) }

// resolveLease checks the lease's flags, and names the lease after the group unless it has a name.
func (s *Subscription) resolveLease() error {
	switch {
	case s.Lease.URL == "" && (s.Lease.Name != "" || s.Lease.TTL != 0):
		return errors.New("--name and --ttl need --lease")
	case s.Lease.URL == "" || s.Lease.Name != "":
		return nil
	}
	s.Lease.Name = s.leaseName()
	if err := lease.CheckName(s.Lease.Name); err != nil {
		return fmt.Errorf("the lease needs a --name, since the group's %w", err)
	}
	return nil
}

func (s *Subscription) checkDedupe(log *slog.Logger) error {
	if s.Dedupe.URL == "" && s.Dedupe.Retention != 0 {
		return errors.New("--dedupe-retention needs --dedupe")
	}
	skipsRepeats := s.Dedupe.URL != "" || s.Inbox.URL != ""
	if id := s.flagText("id"); skipsRepeats && id != "" && id == s.flagText("key") {
		log.Warn("--id and --key name the same field, so every message of a key but its first is skipped as a repeat; if a key has several, give --id a field that each has for itself", "field", id)
	}
	return nil
}
