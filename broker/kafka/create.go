package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/base/pause"
)

// errRefused is wrapped by the error for a topic that the broker will not create, although the user has the permission.
var errRefused = errors.New("the broker refuses to create it")

// A topicSpec describes a topic to create. A count of -1 leaves it to the broker.
type topicSpec struct {
	name       string
	partitions int32
	replicas   int16
	configs    map[string]*string

	// fallbacks are tried one after the other when the broker's policy refuses the topic. No promise rests on what they change.
	fallbacks []fallback
}

// A fallback is a more modest value for a setting, or with nil the broker's own.
type fallback struct {
	key   string
	value *string
}

// create creates the topic. It returns nil if that exists already.
func (t topicSpec) create(ctx context.Context, client *kgo.Client) error {
	return t.request(ctx, kadm.NewClient(client).CreateTopics)
}

// validate returns the error that create would, and creates nothing.
func (t topicSpec) validate(ctx context.Context, client *kgo.Client) error {
	return t.request(ctx, kadm.NewClient(client).ValidateCreateTopics)
}

type createFunc func(ctx context.Context, partitions int32, replicas int16, configs map[string]*string, topics ...string) (kadm.CreateTopicResponses, error)

// request calls create, and while the broker's policy refuses the topic, calls it again with one more
// fallback.
func (t topicSpec) request(ctx context.Context, create createFunc) error {
	configs := maps.Clone(t.configs)
	fallbacks := slices.Clone(t.fallbacks)
	for {
		results, err := create(ctx, t.partitions, t.replicas, configs, t.name)
		if err != nil {
			return err
		}
		result := results[t.name]
		err = withReason(result.Err, result.ErrMessage)
		switch {
		case err == nil, errors.Is(err, kerr.TopicAlreadyExists):
			return nil
		case isDenial(err), kerr.IsRetriable(err):
			return err
		case len(fallbacks) == 0, !errors.Is(err, kerr.PolicyViolation) && !errors.Is(err, kerr.InvalidConfig):
			return fmt.Errorf("%w: %w", errRefused, err)
		}

		// The setting that the reason names goes first. Its text only orders the attempts.
		i := max(0, slices.IndexFunc(fallbacks, func(f fallback) bool { return strings.Contains(result.ErrMessage, f.key) }))
		if next := fallbacks[i]; next.value == nil {
			delete(configs, next.key)
		} else {
			configs[next.key] = next.value
		}
		fallbacks = slices.Delete(fallbacks, i, i+1)
	}
}

// createUnlessExists creates a topic as specOf describes it, unless it exists, and waits until the brokers know it.
func createUnlessExists(ctx context.Context, client *kgo.Client, name string, specOf func() (topicSpec, error)) error {
	// Looking first spares users who may not create topics an error.
	if n, err := partitionsOf(ctx, client, name); n > 0 || err != nil {
		return err
	}
	spec, err := specOf()
	if err != nil {
		return err
	}
	// Brokers hear of a new topic a moment after the controller has answered. With ZooKeeper that also says that
	// a topic exists while it is still being deleted, so it is asked again.
	for asked := (time.Time{}); ; {
		if time.Since(asked) > watchInterval {
			if err := spec.create(ctx, client); err != nil {
				return err
			}
			asked = time.Now()
		}
		if n, err := partitionsOf(ctx, client, name); n > 0 || err != nil {
			return err
		}
		if !pause.For(ctx, retryInterval/10) {
			return ctx.Err()
		}
	}
}

// growLikeSource gives a topic the n partitions that its source has, unless it has that many, and waits for them.
func growLikeSource(ctx context.Context, client *kgo.Client, name string, n int) error {
	return growTo(ctx, client, name, n, "like its source")
}

// growTo is growLikeSource with the reason why the topic needs n partitions.
func growTo(ctx context.Context, client *kgo.Client, name string, n int, why string) error {
	for asked := false; ; {
		has, err := partitionsOf(ctx, client, name)
		if err == nil && has > 0 && has < n && !asked { // a node that knows of none has not heard of the topic yet
			asked = true
			err = addPartitions(ctx, client, name, n)
		}
		if err != nil {
			return fmt.Errorf("topic %q needs %d partitions, %s: %w", name, n, why, classify(err))
		}
		if has >= n {
			return nil
		}
		if !pause.For(ctx, retryInterval/10) {
			return ctx.Err()
		}
	}
}

// addPartitions asks for a topic to have n partitions. It returns nil if another member has just done so.
func addPartitions(ctx context.Context, client *kgo.Client, name string, n int) error {
	grown, err := kadm.NewClient(client).UpdatePartitions(ctx, n, name)
	if err != nil || errors.Is(grown[name].Err, kerr.InvalidPartitions) {
		return err
	}
	return withReason(grown[name].Err, grown[name].ErrMessage)
}

// withReason puts the broker's own words in the place of the general ones for its error code.
func withReason(err error, reason string) error {
	if err == nil {
		return nil
	}
	return &kadm.ErrAndMessage{Err: err, ErrMessage: reason}
}

const maxMessageKey = "max.message.bytes"

// deadLetterHeadroom is for weir's headers, and for a producer that compressed better than weir does.
const deadLetterHeadroom = 1 << 20

var keptForever = map[string]*string{"cleanup.policy": new("delete"), "retention.ms": new("-1"), "retention.bytes": new("-1")}

// deadLetterSpec describes a topic that takes any message of its source, and keeps it for ever and as safely.
func deadLetterSpec(ctx context.Context, client *kgo.Client, name string, partitions int32, source string) (topicSpec, error) {
	size := settingsIn(kadm.NewClient(client).DescribeTopicConfigs(ctx, source)).number(maxMessageKey)
	if size < 0 {
		size = 1 << 20 // the default
	}
	t := topicSpec{name: name, partitions: partitions, configs: maps.Clone(keptForever)}
	t.configs[maxMessageKey] = new(strconv.FormatInt(min(size+deadLetterHeadroom, maxWireBytes), 10))
	t.fallbacks = []fallback{{maxMessageKey, new(strconv.FormatInt(size, 10))}}
	err := t.replicateAs(ctx, client, source)
	return t, err
}
