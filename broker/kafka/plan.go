package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// Read and Write each include Describe.
const (
	read   = "Read"
	write  = "Write"
	remove = "Delete"
)

// Plan implements ops.Planner.
func (b *Broker) Plan(sub *broker.Subscription, _ int) ops.Plan {
	p := ops.Plan{Grant: b.grants}
	p.Add(ops.Resource{Kind: "group", Name: sub.Group, Uses: []broker.Use{broker.ForConsuming}, Member: []string{read}, Operator: []string{read}, Given: true})
	for _, t := range sub.Topics {
		p.Add(ops.Resource{
			Kind: "topic", Name: t.Name, Of: t.Name, Uses: []broker.Use{broker.ForConsuming}, Member: []string{read}, Operator: []string{read}, Given: true,
			Provide: func(ctx context.Context) error {
				client, err := b.client(ctx, false)
				if err == nil {
					_, err = openLog(ctx, client, t.Name)
				}
				return err
			},
		})
	}
	for _, t := range sub.Topics {
		letters := b.deadLetterResources(t)
		p.Add(letters[0], b.retryResource(t.Name, sub.Group))
		p.Add(letters[1:]...)
		p.Add(b.parkedResource(t.Name, sub.Group))
	}
	sources := topicNames(sub.Topics)
	if sub.Pattern != nil {
		b.addPatternResources(&p, sub)
		sources = []string{sub.Pattern.Name()}
	}
	p.Add(b.feedResource(sub.Group, broker.Heartbeats, sources), b.feedResource(sub.Group, broker.Commands, sources))
	return p
}

// keptLike describes the settings of a topic that keeps any message of a source for good.
func keptLike(source string) []string {
	return append(configText(keptForever), "max.message.bytes=1 MiB more than "+source+"'s", replicatedAs(source))
}

// deadLetterResources describes the destination of a topic's dead letters, and then what a replay needs beside that.
func (b *Broker) deadLetterResources(t broker.Topic) []ops.Resource {
	tombstones := b.tombstoneTopic(t.DeadLetter)
	replays := []broker.Use{broker.ForReplays}
	return []ops.Resource{{
		Kind: "topic", Name: t.DeadLetter, Of: t.Name, Uses: []broker.Use{broker.ForDeadLetters}, Settings: keptLike(t.Name),
		Member: []string{write}, Operator: []string{read, remove},
		Provide: func(ctx context.Context) error {
			return b.Ensure(ctx, broker.Destination{Name: t.DeadLetter, DeadLettersOf: t.Name})
		},
	}, {
		Kind: "topic", Name: tombstones, Role: broker.RoleMarks, Of: t.DeadLetter, Uses: replays,
		Settings: append([]string{"partitions: 1", replicatedAs(t.Name)}, configText(keptForever)...), Operator: []string{read, write},
		Provide: func(ctx context.Context) error {
			if err := b.ensureTombstoneTopic(ctx, t.DeadLetter); err != nil {
				return err
			}
			return b.repairReplication(ctx, tombstones, t.Name)
		},
	}, {
		Kind: "transactional-id", Name: tombstones, Of: t.DeadLetter, Uses: replays, Operator: []string{write}, Given: true,
	}}
}

// retryResource describes the topic through which a group's dead letters are replayed.
func (b *Broker) retryResource(source, group string) ops.Resource {
	return ops.Resource{
		Kind: "topic", Name: b.retryTopic(source, group), Role: broker.RoleRetry, Of: source, Uses: []broker.Use{broker.ForReplays},
		Settings: append([]string{"partitions: as " + source}, keptLike(source)...), Member: []string{read}, Operator: []string{read, write, remove},
		Provide: func(ctx context.Context) error {
			if _, err := b.prepareRetry(ctx, source, group); err != nil {
				return err
			}
			return b.repairReplication(ctx, b.retryTopic(source, group), source)
		},
	}
}

func topicNames(topics []broker.Topic) (names []string) {
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return names
}

func replicatedAs(sources ...string) string {
	return "replicas and " + minInSyncKey + ": as " + strings.Join(sources, ", ")
}

// parkedResource describes the topic with a group's parking logs. Members delete the records that they no
// longer need, and weir seek appends.
func (b *Broker) parkedResource(source, group string) ops.Resource {
	t := b.newParkedTopic(source, group)
	return ops.Resource{
		Kind: "topic", Name: t.name, Role: broker.RoleParked, Of: source, Uses: []broker.Use{broker.ForParking},
		Settings: append([]string{"partitions: as " + source, replicatedAs(source)}, configText(parkedConfigs())...),
		Member:   []string{read, write, remove}, Operator: []string{read, write},
		Provide: func(ctx context.Context) error {
			if err := t.provide(ctx); err != nil {
				return err
			}
			return b.repairReplication(ctx, t.name, source)
		},
	}
}

// feedResource describes the topic of a group's heartbeats or commands.
func (b *Broker) feedResource(group string, feed broker.Feed, sources []string) ops.Resource {
	r := ops.Resource{Kind: "topic", Role: broker.RoleHeartbeats, Uses: []broker.Use{broker.ForHeartbeats}, Member: []string{read, write}, Operator: []string{read}}
	if feed == broker.Commands {
		r.Role = broker.RoleCommands
		r.Uses = []broker.Use{broker.ForCommands}
		r.Member = []string{read}
		r.Operator = []string{read, write}
	}
	spec := feedSpec(feed)
	r.Name = b.controlTopic(group, r.Role)
	r.Settings = append([]string{fmt.Sprint("partitions: ", spec.partitions), replicatedAs(sources...)}, configText(spec.configs)...)
	r.Provide = func(ctx context.Context) error {
		c := b.newControl(group, "setup", sources)
		defer c.Close()
		if _, err := c.prepare(ctx, feed); err != nil {
			return c.explain(feed, err)
		}
		return b.repairReplication(ctx, r.Name, sources...)
	}
	return r
}

func configText(configs map[string]*string) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		lines = append(lines, key+"="+*configs[key])
	}
	return lines
}

// grants returns the kafka-acls commands that grant the permissions: one command for each set of them.
func (b *Broker) grants(user string, resources []ops.Resource, permissions func(*ops.Resource) []string) (commands [][]string) {
	if !strings.HasPrefix(user, "User:") && !strings.HasPrefix(user, "Group:") {
		user = "User:" + user
	}
	index := map[string]int{}
	for _, r := range resources {
		set := strings.Join(permissions(&r), ",")
		kind := r.Kind
		if kind == prefixKind && set != "" {
			kind = "topic"
			set += " by prefix"
		}
		if _, has := index[set]; !has && set != "" {
			command := []string{"kafka-acls.sh", "--bootstrap-server", b.hosts, "--add", "--allow-principal", user}
			for _, permission := range permissions(&r) {
				command = append(command, "--operation", permission)
			}
			if r.Kind == prefixKind {
				command = append(command, "--resource-pattern-type", "prefixed")
			}
			index[set] = len(commands)
			commands = append(commands, command)
		}
		if set != "" {
			commands[index[set]] = append(commands[index[set]], "--"+kind, r.Name)
		}
	}
	return commands
}

// MayPublish implements ops.Prober.
func (b *Broker) MayPublish(ctx context.Context, topic string) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return prefix.Add(err)
	}
	return prefix.Add(checkPermission(ctx, client, topic, kmsg.ACLOperationWrite))
}

// checkPermission returns an error that wraps broker.ErrDenied if the broker says that this user may not do one
// of some operations on a topic.
func checkPermission(ctx context.Context, client kmsg.Requestor, topic string, operations ...kmsg.ACLOperation) error {
	req := metadataRequest(topic)
	req.IncludeTopicAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, client)
	if err != nil || len(resp.Topics) == 0 {
		return err
	}
	err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	for _, op := range operations {
		if err == nil && lacks(resp.Topics[0].AuthorizedOperations, op) {
			err = kerr.TopicAuthorizationFailed
		}
	}
	if err != nil {
		return fmt.Errorf("topic %q: %w", topic, classify(err))
	}
	return nil
}
