package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
)

// maxDated is how many partitions of a topic have the age of their backlog looked up.
const maxDated = 16

// A diagnosis collects the findings of one call of Diagnose. Each of its methods is a check.
type diagnosis struct {
	ops.Target
	ops.Findings
	client *kgo.Client
	admin  *kadm.Client
	hosts  string
}

// Diagnose implements ops.Diagnoser.
func (b *Broker) Diagnose(ctx context.Context, p ops.Target) (ops.Findings, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, prefix.Add(err)
	}
	d := &diagnosis{Target: p, client: client, admin: kadm.NewClient(client), hosts: b.hosts}
	d.Add(ops.CheckConnection, ops.OK, "logged in to Kafka at "+b.hosts, "")
	if p.Group == "" {
		return d.Findings, nil
	}
	d.groupPermissions(ctx)
	for _, topic := range p.Topics {
		if !d.needs(ctx, topic.Name, ops.Problem, "consuming", kmsg.ACLOperationRead) {
			continue
		}
		settings := d.settingsOf(ctx, topic.Name)
		group, _ := b.DescribeGroup(ctx, p.Group, []string{topic.Name}) // what fails here has been found above
		for _, what := range group.Unreadable {
			d.Add(ops.CheckConnection, ops.Problem, what, "bring the node back; if the cluster is replacing it just now, ask again in a moment")
		}
		d.retention(ctx, topic.Name, settings, group.Parts)
		d.durability(topic.Name, settings)
		d.deadLetters(ctx, topic, settings)
		if p.Pattern == nil {
			d.needs(ctx, b.retryTopic(topic.Name, p.Group), ops.Warning, "handling replayed dead letters", kmsg.ACLOperationRead)
			d.parking(ctx, b.newParkedTopic(topic.Name, p.Group))
		}
	}
	if p.Pattern != nil {
		d.sharedTopics(ctx, b, cmp.Or(append(topicNames(p.Topics), p.Pattern.Name())...))
	}
	d.needs(ctx, b.controlTopic(p.Group, broker.RoleHeartbeats), ops.Warning, "finding ghosts, and weir status", kmsg.ACLOperationRead, kmsg.ACLOperationWrite)
	d.needs(ctx, b.controlTopic(p.Group, broker.RoleCommands), ops.Warning, "obeying commands", kmsg.ACLOperationRead)
	d.ownTopics(ctx, b)
	d.Pass(ops.CheckPermissions, "this user may do all that a member does")
	d.session(ctx, cmp.Or(p.SessionTimeout, b.sessionTimeout, defaultSessionTimeout))
	d.clock(ctx, b.controlTopic(p.Group, broker.RoleHeartbeats))
	return d.Findings, nil
}

// groupPermissions checks that the user may join the group.
func (d *diagnosis) groupPermissions(ctx context.Context) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{d.Group}
	req.IncludeAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, d.client)
	if err != nil || len(resp.Groups) == 0 {
		return
	}
	if g := resp.Groups[0]; isDenial(kerr.ErrorForCode(g.ErrorCode)) || lacks(g.AuthorizedOperations, kmsg.ACLOperationRead) {
		d.Add(ops.CheckPermissions, ops.Problem, fmt.Sprintf("this user may not join group %q", d.Group), fmt.Sprintf("grant Read on the group %q", d.Group))
	}
}

// lacks reports whether a bit set of authorized operations lacks op. A broker that names none is taken to
// grant all.
func lacks(permissions int32, op kmsg.ACLOperation) bool {
	return permissions > 0 && permissions&(1<<op) == 0
}

// needs checks that the user has some permissions on a topic. It reports whether the topic exists and can be
// described.
func (d *diagnosis) needs(ctx context.Context, topic string, level ops.Level, purpose string, operations ...kmsg.ACLOperation) bool {
	req := metadataRequest(topic)
	req.IncludeTopicAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, d.client)
	if err != nil || len(resp.Topics) == 0 {
		d.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("topic %q cannot be described: %v", topic, err), "check the broker's health, and its advertised listeners")
		return false
	}
	t := resp.Topics[0]
	err = kerr.ErrorForCode(t.ErrorCode)
	var lacking []string
	for _, op := range operations {
		if isDenial(err) || lacks(t.AuthorizedOperations, op) {
			lacking = append(lacking, op.String()[:1]+strings.ToLower(op.String()[1:]))
		}
	}
	if permissions := strings.Join(lacking, " and "); permissions != "" {
		d.Add(ops.CheckPermissions, level, fmt.Sprintf("this user lacks %s on topic %q, which is needed for %s", permissions, topic, purpose),
			fmt.Sprintf("grant %s on the topic %q", permissions, topic))
	} else if err != nil && slices.ContainsFunc(d.Topics, func(t broker.Topic) bool { return t.Name == topic }) {
		d.Add(ops.CheckConnection, ops.Problem, fmt.Sprintf("topic %q: %v", topic, classify(err)), "check the name, or create the topic")
	}
	return err == nil
}

// settings are the configuration of a topic or a broker. They are empty without the permission to describe
// them.
type settings map[string]string

// number returns a numeric setting, or -1 if it is missing.
func (s settings) number(key string) int64 {
	n, err := strconv.ParseInt(s[key], 10, 64)
	if err != nil {
		return -1
	}
	return n
}

// duration returns a setting in milliseconds. It is negative for one that is missing or unlimited.
func (s settings) duration(key string) time.Duration {
	return time.Duration(min(s.number(key), 1<<42)) * time.Millisecond
}

func settingsIn(described kadm.ResourceConfigs, _ error) settings {
	s := settings{}
	for _, resource := range described {
		for _, config := range resource.Configs {
			s[config.Key] = config.MaybeValue()
		}
	}
	return s
}

func (d *diagnosis) settingsOf(ctx context.Context, topic string) settings {
	return settingsIn(d.admin.DescribeTopicConfigs(ctx, topic))
}

// unreadable reports that a check could not read a topic's settings.
func (d *diagnosis) unreadable(check ops.Check, topic string) {
	d.Add(check, ops.Unknown, fmt.Sprintf("the settings of topic %q cannot be read", topic), fmt.Sprintf("grant DescribeConfigs on the topic %q", topic))
}

// alter returns the shell command that changes a topic's setting.
func alter(topic, config string) string {
	return fmt.Sprintf("kafka-configs --alter --topic %s --add-config %s", topic, config)
}

// retention checks whether a topic has deleted, or soon will delete, messages that the group has not finished.
func (d *diagnosis) retention(ctx context.Context, topic string, s settings, parts []ops.PartitionLag) {
	var gone int64
	var age time.Duration
	var fullest float64
	slices.SortFunc(parts, func(a, b ops.PartitionLag) int { return cmp.Compare(b.Lag, a.Lag) })
	for i, p := range parts {
		if p.Position >= 0 {
			gone += max(0, p.Start-p.Position)
		}
		if p.Lag == p.Replays || i >= maxDated {
			continue
		}
		if oldest := oldestOf(ctx, d.client, &p); !oldest.IsZero() {
			age = max(age, time.Since(oldest))
		}
		if p.Start > 0 { // so the log has reached its size
			fullest = max(fullest, float64(p.End-max(p.Start, p.Position))/float64(p.End-p.Start))
		}
	}
	kept := s.duration("retention.ms")
	deletes := strings.Contains(s["cleanup.policy"], "delete")
	const longer = "work the backlog off (weir status says what would help), and meanwhile keep messages longer: "
	switch {
	case gone > 0:
		d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("topic %q has deleted %d messages that the group had not read", topic, gone),
			"have their producer send them again; "+longer+alter(topic, "retention.ms=MORE"))
	case len(s) == 0:
		d.unreadable(ops.CheckRetention, topic)
	case deletes && kept >= 0 && age > kept/2:
		d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("the oldest unfinished message of %q is %v old, and the topic deletes messages after %v", topic, age.Round(time.Second), kept),
			longer+alter(topic, fmt.Sprint("retention.ms=", max(4*kept, 4*age, 24*time.Hour).Milliseconds())))
	case deletes && s.number("retention.bytes") > 0 && fullest > 0.5:
		d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("%.0f%% of a partition of %q is unfinished, and the topic deletes by size", 100*fullest, topic),
			longer+alter(topic, fmt.Sprint("retention.bytes=", 4*s.number("retention.bytes"))))
	case deletes && kept >= 0 && kept < time.Hour:
		d.Add(ops.CheckRetention, ops.Warning, fmt.Sprintf("topic %q deletes messages after %v, so an outage that long loses some", topic, kept), alter(topic, "retention.ms=604800000"))
	case deletes && kept >= 0:
		d.Add(ops.CheckRetention, ops.OK, fmt.Sprintf("topic %q keeps messages for %v, and the backlog is %v old", topic, kept, age.Round(time.Second)), "")
	default:
		d.Add(ops.CheckRetention, ops.OK, fmt.Sprintf("topic %q deletes no message for its age", topic), "")
	}
}

// durability checks for settings with which a topic drops messages that it has confirmed.
func (d *diagnosis) durability(topic string, s settings) {
	if len(s) == 0 {
		return
	}
	if s["unclean.leader.election.enable"] == "true" {
		d.Add(ops.CheckSettings, ops.Warning, fmt.Sprintf("topic %q may elect a leader that lacks its newest messages", topic), alter(topic, "unclean.leader.election.enable=false"))
	}
	if strings.Contains(s["cleanup.policy"], "compact") && s.duration("min.compaction.lag.ms") < time.Hour {
		d.Add(ops.CheckSettings, ops.Warning, fmt.Sprintf("topic %q is compacted, so a group that is behind sees only a key's last message", topic),
			"if each message matters: "+alter(topic, "min.compaction.lag.ms=604800000"))
	}
	d.Pass(ops.CheckSettings, fmt.Sprintf("no setting of topic %q drops messages", topic))
}

// deadLetters checks that a topic's dead letters can be stored, and stay.
func (d *diagnosis) deadLetters(ctx context.Context, topic broker.Topic, source settings) {
	name := topic.DeadLetter
	before := len(d.Findings)
	if !d.needs(ctx, name, ops.Problem, "storing dead letters", kmsg.ACLOperationWrite) {
		d.missingDeadLetters(ctx, topic)
		return
	}
	d.replication(ctx, ops.CheckDeadLetters, "", name, topic.Name)
	s := d.settingsOf(ctx, name)
	if len(s) == 0 {
		d.unreadable(ops.CheckDeadLetters, name)
		return
	}
	if strings.Contains(s["cleanup.policy"], "compact") {
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q is compacted, so it keeps only one dead letter of each key, and refuses those with none", name), alter(name, "cleanup.policy=delete"))
	}
	if s.number("retention.ms") >= 0 || s.number("retention.bytes") >= 0 {
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q deletes dead letters in time (retention.ms=%s, retention.bytes=%s)", name, s["retention.ms"], s["retention.bytes"]),
			alter(name, "retention.ms=-1,retention.bytes=-1"))
	}
	if size := source.number("max.message.bytes"); s.number("max.message.bytes") <= size {
		d.Add(ops.CheckDeadLetters, ops.Warning, fmt.Sprintf("the largest message of %q would not fit in %q with weir's headers, and would hold its key", topic.Name, name),
			alter(name, fmt.Sprint("max.message.bytes=", size+deadLetterHeadroom)))
	}
	if len(d.Findings) == before {
		d.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("topic %q takes dead letters, and keeps them", name), "")
	}
}

// missingDeadLetters asks the broker whether it would create the topic as a member asks for it.
func (d *diagnosis) missingDeadLetters(ctx context.Context, topic broker.Topic) {
	name := topic.DeadLetter
	spec, err := deadLetterSpec(ctx, d.client, name, -1, topic.Name)
	if err == nil {
		err = spec.validate(ctx, d.client)
	}
	switch {
	case err == nil:
		d.Add(ops.CheckDeadLetters, ops.OK, fmt.Sprintf("topic %q does not exist yet; a member will create it", name), "")
	case isDenial(err):
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q is not there for this user, who may not create it; a failed message would hold its key", name),
			fmt.Sprintf("create the topic %q with retention.ms=-1 and grant Write on it, or grant Create too", name))
	default:
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q does not exist, so a failed message would hold its key: %v", name, err),
			fmt.Sprintf("create the topic %q yourself, with the longest retention that the broker allows", name))
	}
}

// parking checks that a member can park messages, and that they stay.
func (d *diagnosis) parking(ctx context.Context, t *parkedTopic) {
	sourcePartitions, _ := partitionsOf(ctx, d.client, t.source) // it has just been described
	if !d.mayPark(ctx, t.name, func() (topicSpec, error) { return t.spec(ctx, d.client, sourcePartitions) }) {
		return
	}
	if has, err := partitionsOf(ctx, d.client, t.name); err == nil && has < sourcePartitions {
		d.Add(ops.CheckSettings, ops.Warning,
			fmt.Sprintf("topic %q has fewer partitions than its source, and only a member with Alter on it can add some before it parks", t.name), runSetup)
	}
}

const runSetup = "run weir setup as an administrator"

// mayPark checks the permissions and settings of a parked topic, or that it could be created. It reports whether it exists.
func (d *diagnosis) mayPark(ctx context.Context, name string, specOf func() (topicSpec, error)) bool {
	const stays = "so a waiting key's messages stay in memory, and can stop its partition"
	before := len(d.Findings)
	if d.needs(ctx, name, ops.Warning, "parking", kmsg.ACLOperationRead, kmsg.ACLOperationWrite) {
		d.needs(ctx, name, ops.Warning, "deleting parked messages once they are finished", kmsg.ACLOperationDelete)
		d.parkedSettings(name, d.settingsOf(ctx, name))
		return true
	}
	if len(d.Findings) > before {
		return false
	}
	spec, err := specOf()
	if err == nil {
		err = spec.validate(ctx, d.client)
	}
	if err != nil {
		d.Add(ops.CheckSettings, ops.Warning, fmt.Sprintf("topic %q does not exist, and this user cannot create it (%v), %s", name, err, stays), runSetup)
	}
	return false
}

// parkedSettings checks for settings with which a parked topic refuses or drops records.
func (d *diagnosis) parkedSettings(name string, s settings) {
	if len(s) == 0 {
		d.unreadable(ops.CheckRetention, name)
		return
	}
	if strings.Contains(s["cleanup.policy"], "compact") {
		d.Add(ops.CheckSettings, ops.Problem, fmt.Sprintf("topic %q is compacted, so it refuses parked messages", name), alter(name, "cleanup.policy=delete"))
	}
	if s.number("retention.ms") >= 0 || s.number("retention.bytes") >= 0 {
		d.Add(ops.CheckRetention, ops.Problem,
			fmt.Sprintf("topic %q can delete parked messages that are not finished (retention.ms=%s, retention.bytes=%s)", name, s["retention.ms"], s["retention.bytes"]),
			alter(name, "retention.ms=-1,retention.bytes=-1"))
	}
	if size := s.number(maxMessageKey); size >= 0 && size < parkedBatchBytes {
		d.Add(ops.CheckSettings, ops.Problem, fmt.Sprintf("topic %q takes at most %d bytes at once, so it can refuse parked messages", name, size),
			alter(name, maxMessageKey+"="+*parkedConfigs()[maxMessageKey]))
	}
	if s["unclean.leader.election.enable"] == "true" {
		d.Add(ops.CheckSettings, ops.Warning, fmt.Sprintf("topic %q may elect a leader that lacks parked messages", name), alter(name, "unclean.leader.election.enable=false"))
	}
}

// replication finds a topic that is stored less safely than its sources, and reports whether it did.
// The fix begins with advice, if there is any.
func (d *diagnosis) replication(ctx context.Context, check ops.Check, advice, topic string, sources ...string) bool {
	s, _ := shortfallOf(ctx, d.client, topic, sources...) // a cluster that does not answer has been reported
	if s == nil {
		return false
	}
	level := ops.Warning
	if s.has.replicas == 1 {
		level = ops.Problem
	}
	d.Add(check, level, s.String(), advice+s.commands(d.hosts))
	return true
}

// ownTopics checks the replication of the topics that weir setup can repair.
func (d *diagnosis) ownTopics(ctx context.Context, b *Broker) {
	sources := topicNames(d.Topics)
	short := false
	check := func(topic string, sources ...string) {
		short = d.replication(ctx, ops.CheckSettings, "run weir setup as an administrator, or: ", topic, sources...) || short
	}
	check(b.controlTopic(d.Group, broker.RoleCommands), sources...)
	check(b.controlTopic(d.Group, broker.RoleHeartbeats), sources...)
	for _, t := range d.Topics {
		check(b.retryTopic(t.Name, d.Group), t.Name)
		check(b.parkedName(t.Name, d.Group), t.Name)
		check(b.tombstoneTopic(t.DeadLetter), t.Name)
	}
	if r, _, _ := replicationOf(ctx, d.client, sources...); r.replicas > 1 && !short {
		d.Add(ops.CheckSettings, ops.OK, "weir's own topics have as many replicas as their source", "")
	}
}

// session checks the session timeout against the broker's limits.
func (d *diagnosis) session(ctx context.Context, session time.Duration) {
	coordinator := d.admin.FindGroupCoordinators(ctx, d.Group)[d.Group]
	s := settingsIn(d.admin.DescribeBrokerConfigs(ctx, coordinator.NodeID))
	least := s.duration("group.min.session.timeout.ms")
	most := s.duration("group.max.session.timeout.ms")
	switch {
	case least < 0 || most < 0:
		d.Add(ops.CheckTimeouts, ops.Unknown, "the broker's limits on the session timeout cannot be read", "grant DescribeConfigs on the cluster; a member with a wrong one says so at its start")
	case session < least || session > most:
		d.Add(ops.CheckTimeouts, ops.Problem, fmt.Sprintf("the session timeout is %v, and the broker takes only %v to %v, so no member can join", session, least, most),
			fmt.Sprintf("set --session-timeout %v", min(max(session, least), most)))
	}
}

// clock compares a member's clock with the broker's. The last heartbeat has a time from each.
func (d *diagnosis) clock(ctx context.Context, heartbeats string) {
	log, err := openLog(ctx, d.client, heartbeats)
	if err != nil {
		return
	}
	spans, err := spansOf(ctx, d.client, log.name)
	s := spans[partitionID{log.name, 0}]
	if err != nil || s.from == s.to {
		return
	}
	_ = log.scan(ctx, 0, span{s.to - 1, s.to}, func(r *kgo.Record) error { // without an answer there is nothing to say
		var beat struct {
			Timestamp  int64
			InstanceID string
		}
		if json.Unmarshal(r.Value, &beat) == nil && r.Attrs.TimestampType() == 1 && len(r.Headers) > 0 {
			d.Findings = append(d.Findings, advice.CompareClocks("the broker", "member "+beat.InstanceID, r.Timestamp.Sub(time.UnixMilli(beat.Timestamp))))
		}
		return nil
	})
}
