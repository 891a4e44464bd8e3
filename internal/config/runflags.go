package config

import (
	"strconv"

	"github.com/spf13/pflag"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
)

// This file has the flags of "weir run", in the order of its help.

// addFlags defines the flags that each subscription can set for itself.
func (s *Subscription) addFlags(flags *pflag.FlagSet) {
	s.flags = flags
	c := &s.Consumer

	// What to consume.
	s.Broker.AddFlags(flags)
	s.Broker.AddTopicFlag(flags, "`name` of a topic or queue to consume; repeatable; also --queue")
	s.Broker.AddPatternFlag(flags, "in place of --topic, consume each topic whose whole name matches, including those that are made later")
	Define(flags, &c.Group, ParseText, "group", "name", "", "the consumer group, whose members share the work (on RabbitMQ and ActiveMQ, the queue's name by default)")
	s.registry.AddFlags(flags)
	Define(flags, &c.Filter, parseFilter, filterKey, "expression", "", "handle only the messages of which this CEL expression is true, and pass the others; it has body, key, topic and headers")

	// The handler.
	h := &s.handler
	Define(flags, &h.url, ParseText, "http", "URL", "", "POST each message to this URL; also unix:SOCKET:/PATH")
	h.workers.addFlags(flags)
	flags.StringArrayVar(&h.headers, "header", nil, "`'NAME: VALUE'` of a header to add to each request; repeatable")
	Define(flags, &c.BatchSize, ParseCount, "batch", "N", "", "give the service or a worker up to N messages at a time, as a CloudEvents batch")
	Define(flags, &c.BatchWait, parseDurationOrZero, "batch-wait", "duration", "", "how long a batch may wait to fill, at most 1m; a batch then spans partitions (default 0)")
	Define(flags, &c.BatchBytes, ParseBytes, "batch-bytes", "size", "", "the most bytes of messages in a batch; a larger message goes alone (default 1MB)")
	Define(flags, &c.BatchPerKey, ParseCount, "batch-per-key", "N", "", "the most messages of one key in a batch, which has them in order (default 1)")
	Define(flags, &h.contentType, ParseText, "content-type", "type", handler.DefaultContentType, "the content type of messages that name none")
	flags.BoolVar(&c.RawBody, "raw-body", false, "with --schema-registry: give the handler the original bytes, while keys and filters still see JSON")
	Define(flags, &h.caFile, ParseText, "http-cacert", "file", "", "the certificate authorities to trust for an https handler")
	Define(flags, &h.certFile, ParseText, "http-cert", "file", "", "a client certificate for an https handler")
	Define(flags, &h.keyFile, ParseText, "http-key", "file", "", "the private key of --http-cert")
	flags.StringSliceVar(&h.onStatus, "on-status", nil, "what an HTTP status means, as `STATUS=OUTCOME`, such as 409=done or 4xx=permanent; repeatable")
	flags.StringSliceVar(&h.onExit, "on-exit", nil, "what an exit code means, as `CODE=OUTCOME`, such as 2=permanent; repeatable")
	AddCommandFlag(flags, &h.command)
	addRoutesFlag(flags, &s.routes)

	// Order, retries and limits.
	Define(flags, &c.Concurrency, ParseCount, "concurrency", "N", "", "how many handler calls may run at once (default "+strconv.Itoa(weir.DefaultConcurrency)+", or --workers times --worker-concurrency)")
	DefineChoice(flags, &c.Order, "order", "order", "which messages run one at a time, in order: those of a key in its topic or in all topics, those of a partition, or none",
		weir.OrderKey, weir.OrderKeyAcrossTopics, weir.OrderPartition, weir.OrderNone)
	Define(flags, &c.Key, parseFieldKeeping(&c.KeySpec), "key", "field", "", "take each message's key from header:NAME, json:PATH or routing-key (default the broker's own key)")
	Define(flags, &c.ID, parseFieldKeeping(&c.IDSpec), "id", "field", "", "take each message's id from header:NAME or json:PATH (default the broker's own id)")
	Define(flags, &c.Tenant, weir.ParseField, "tenant", "field", "", "have tenants take turns at the workers; take each message's tenant from header:NAME, json:PATH or routing-key")
	Define(flags, &c.Attempts, ParseCount, "attempts", "N", strconv.Itoa(weir.DefaultAttempts), "how often a message may fail before it becomes a dead letter")
	Define(flags, &c.Backoff, ParseDuration, "backoff", "duration", weir.DefaultBackoff.String(), "the wait after a message's first failure; it doubles each time, up to --max-backoff")
	Define(flags, &c.MaxBackoff, ParseDuration, "max-backoff", "duration", "", "the longest wait between attempts, at most 7d (default 1m, or --backoff if that is longer)")
	DefineChoice(flags, &c.OnExhausted, "on-exhausted", "action", "what follows the last attempt: dead-letter, or hold, which makes the key wait and raises an alert", weir.ExhaustedDeadLetter, weir.ExhaustedHold)
	flags.BoolVar(&c.NoParking, "no-parking", false, "keep the messages of a waiting key in memory, where they can stop their partition, and do not move them into the broker")
	Define(flags, &c.MaxWait, ParseDuration, "max-wait", "duration", "10m", "how long a message that came too early may wait before it becomes a dead letter")
	Define(flags, &c.Timeout, ParseDuration, "timeout", "duration", weir.DefaultTimeout.String(), "how long one attempt may take")
	Define(flags, &c.DrainTimeout, ParseDuration, "drain-timeout", "duration", "", "how long running handlers get to finish, at a stop or a rebalance (default --timeout, and at least 25s)")
	Define(flags, &c.Rate, ParseRate, "rate", "N", "", "the most messages that this member starts in a second")
	Define(flags, &c.GroupRate, ParseRate, "group-rate", "N", "", "the most messages that the whole group starts in a second; give it to every member")
	Define(flags, &c.MaxBufferedBytes, ParseBytes, "buffer", "size", "64MB", "the most memory for unfinished messages, of which there are at most 100,000")
	Define(flags, &c.Prefetch, ParseCount, "prefetch", "N", "", "the most unfinished messages to take from one queue or partition (default as many as the handler's pace needs)")
	Define(flags, &c.Start, parseStart, "start", "where", "earliest", "where a group with no saved position starts: earliest, latest, a time, or none, which refuses to start")
	Define(flags, &c.DeadLetter, ParseText, "dead-letter", "name", "", "where dead letters go (default TOPIC.GROUP.dlq, QUEUE.dlq, or for a pattern GROUP.weir.dlq); may have {topic} and {group}, or on RabbitMQ be exchange:NAME[/KEY]")

	// Kafka.
	k := &s.Broker.kafka
	Define(flags, &k.Assignor, parseAssignor, "assignor", "name", "cooperative-sticky", "Kafka: cooperative-sticky, range, roundrobin or sticky; use the one that the group's other consumers have")
	Define(flags, &k.InstanceID, ParseText, "instance-id", "name", "", "Kafka: group.instance.id, for static membership; each process needs its own")
	Define(flags, &k.ClientID, ParseText, "client-id", "name", "weir", "Kafka: client.id")
	Define(flags, &k.Rack, ParseText, "rack", "name", "", "Kafka: client.rack")
	Define(flags, &k.FetchMaxBytes, parseKafkaBytes, "fetch-max-bytes", "size", "", "Kafka: the most bytes of a fetch, and of each partition in it (default about 6MB once decompressed); above 100MiB, also the most that one batch may decompress to")
	Define(flags, &k.FetchMinBytes, parseKafkaBytes, "fetch-min-bytes", "size", "1", "Kafka: how many bytes a fetch waits for")
	Define(flags, &k.FetchMaxWait, ParseDuration, "fetch-max-wait", "duration", "500ms", "Kafka: how long a fetch waits for those bytes")
	Define(flags, &k.CommitInterval, ParseDuration, "commit-interval", "duration", "200ms", "Kafka: the time between commits")

	// RabbitMQ.
	q := &s.queue
	flags.StringSliceVar(&q.bindings, "bind", nil, "RabbitMQ: declare a quorum queue and bind it to `EXCHANGE:PATTERN`; repeatable")
	Define(flags, &q.ttl, ParseDuration, "queue-ttl", "duration", "", "with --bind: move a message that waits this long to the dead-letter queue")
	Define(flags, &q.maxLength, ParseCount, "queue-max-length", "N", "", "with --bind: refuse publishes while this many messages wait")
	Define(flags, &q.maxBytes, ParseBytes, "queue-max-bytes", "size", "", "with --bind: refuse publishes while this many bytes wait")

	// This member among the others.
	Define(flags, &c.Env, ParseText, "env", "name", weir.DefaultEnv, "the first part of the member's id, which is ENV-SERVICE-HASH")
	Define(flags, &c.Service, ParseText, "service", "name", "", "the second part of the member's id (default the group's name)")
	Define(flags, &c.AppVersion, ParseText, "app-version", "text", "", "your handler's version, which weir members shows")
	Define(flags, &c.Weight, ParseWeight, "weight", "N", "1", "this member's share of the work, relative to the others'")
	Define(flags, &h.healthURL, ParseText, "health", "URL", "", "a health check at http[s]://, unix: or tcp://; while it fails, the work goes to the other members")
	DefineChoice(flags, &c.Network, "network", "kind", "lan or wan; chooses the defaults of the next three flags", weir.NetworkLAN, weir.NetworkWAN)
	Define(flags, &c.SessionTimeout, ParseDuration, "session-timeout", "duration", "", "how long the broker waits for a silent member before it moves that member's work")
	Define(flags, &c.HeartbeatInterval, ParseDuration, "heartbeat-interval", "duration", "", "the time between this member's heartbeats")
	Define(flags, &c.GhostAfter, ParseDuration, "ghost-after", "duration", "", "how long this member may fail while others succeed, before it hands its work back")

	// Canaries, and RabbitMQ's further queues.
	Define(flags, &h.canaryURL, ParseText, "canary-http", "URL", "", "a second handler, which is rolled back if it does clearly worse than the first")
	flags.StringArrayVar(&h.canaryCommand, "canary-command", nil, "a `command` in place of --canary-http, which also has --workers; one value is split at spaces, and several are its words")
	Define(flags, &s.canary.Percent, ParsePercent, "canary-percent", "N", "", "the percentage of keys that go to the canary")
	Define(flags, &s.canary.Header, ParseHeaderMatch, "canary-header", "NAME[=VALUE]", "", "send the messages that have this header to the canary")
	flags.BoolVar(&q.canaryQueue, "canary-queue", false, "with --bind: route the messages with --canary-header to QUEUE.canary, for a canary fleet")
	flags.BoolVar(&c.CanaryFleet, "canary-fleet", false, "with --canary-queue: make this member one of the canary fleet")
	Define(flags, &q.shards, ParseCount, "shards", "N", "", "with --bind: spread the keys over N queues, which the members share out")
	Define(flags, &q.surge, ParseCount, "surge", "N", "", "with --bind: while more than N messages wait, send new ones to QUEUE.surge")

	// Services beside the broker.
	s.Lease.AddFlags(flags, "consume only while holding a lease in this store, and otherwise stand by")
	Define(flags, &s.Lease.Name, ParseText, "name", "name", "", "the name of the lease (default the group's)")
	Define(flags, &s.Inbox.URL, ParseText, "inbox", "URL", "", "send each message with the values for the table weir_inbox in the handler's database, and prune that table: postgres://, mysql:// or sqlite:///PATH")
	Define(flags, &s.Inbox.Retention, ParseDuration, "inbox-retention", "duration", "14d", "how long the inbox remembers an id")
	Define(flags, &s.Dedupe.URL, ParseText, "dedupe", "URL", "", "skip messages whose id this store has as done: redis[s]://, postgres://, mysql:// or sqlite:///PATH")
	Define(flags, &s.Dedupe.Retention, ParseDuration, "dedupe-retention", "duration", "14d", "how long --dedupe remembers an id")
	Define(flags, &s.OTLP, parseOTLP, "otlp", "URL", "", "send a span for each attempt to this OpenTelemetry collector, over HTTP")
}

// addFlags defines the flags that hold for all subscriptions together.
func (p *Process) addFlags(flags *pflag.FlagSet) {
	Define(flags, &p.Admin, ParseAddress, "admin", "address", "", "serve /metrics, /healthz, /readyz and the dashboard on HOST:PORT")
	p.Tokens.AddFlags(flags)
	p.Outbox.AddFlags(flags)
	p.Log.AddFlags(flags)
}

// SetupFlags names the flags above that decide which topics and queues weir uses.
// "weir setup" accepts every flag of "weir run", but its help shows only these.
var SetupFlags = []string{
	configFlag, subscriptionFlag, "broker", "topic", "group", "rename", "dead-letter", "order", "key",
	"bind", "queue-ttl", "queue-max-length", "queue-max-bytes", "shards", "surge", "canary-header", "canary-queue",
}

// PeekFlags names those that decide what "weir peek" shows, for its help.
var PeekFlags = []string{configFlag, subscriptionFlag, "broker", "topic", "topic-pattern", registryFlag, filterKey, "key", "id"}

// parseFieldKeeping returns weir.ParseField, which then also stores its text in spec.
func parseFieldKeeping(spec *string) func(string) (weir.Field, error) {
	return func(text string) (weir.Field, error) {
		*spec = text
		return weir.ParseField(text)
	}
}
