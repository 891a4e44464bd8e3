package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker"
)

type exam struct {
	broker.Findings
	*client
	group     string
	retention time.Duration // the shortest of the brokers', or zero if that is not known
}

// Examine implements broker.Examiner.
func (b *Broker) Examine(ctx context.Context, p broker.Patient) (broker.Findings, error) {
	e := &exam{client: b.tools, group: p.Group}
	nodes, _, err := e.masters(ctx)
	for i := 0; err == nil && i < len(nodes); i++ {
		if _, err = e.consumers(ctx, nodes[i], toolGroup); errors.Is(err, broker.ErrDenied) {
			err = nil // the login has passed
		}
	}
	if err != nil {
		return nil, named(err)
	}
	e.Add(broker.CheckConnection, broker.OK, "logged in to each broker that the name server at "+strings.Join(b.nameServers, ",")+" knows", "")
	if p.Group == "" {
		return e.Findings, nil
	}
	for _, n := range nodes {
		e.settings(ctx, n)
	}
	e.Pass(broker.CheckSettings, "the brokers confirm a message only once it is on disk or on a replica")
	for _, t := range p.Topics {
		e.topic(ctx, t)
	}
	e.Pass(broker.CheckPermissions, "this user may read the topics in this group")
	if r, err := e.route(ctx, "%RETRY%"+p.Group); err == nil && len(r.readable) > 0 {
		if left, _ := e.surveyQueue(ctx, r.readable[0], p.Group); left.Lag > 0 { // what fails here has been found above
			e.Add(broker.CheckRetention, broker.Problem, fmt.Sprintf("%d messages that an earlier consumer failed wait in %q, which weir does not read by itself", left.Lag, left.Topic),
				"add it as a --topic until it is empty")
		}
	}
	return e.Findings, nil
}

func (e *exam) settings(ctx context.Context, n node) {
	f, err := e.call(ctx, n, getBrokerConfig, nil)
	if err != nil {
		e.Add(broker.CheckSettings, broker.Unknown, fmt.Sprintf("the settings of broker %s cannot be read: %v", n.name, err), "run this as a user who may get the cluster's")
		return
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(f.Body)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	if hours, err := strconv.Atoi(settings["fileReservedTime"]); err == nil && (e.retention == 0 || time.Duration(hours)*time.Hour < e.retention) {
		e.retention = time.Duration(hours) * time.Hour
	}
	if settings["flushDiskType"] != "SYNC_FLUSH" && settings["brokerRole"] != "SYNC_MASTER" {
		e.Add(broker.CheckSettings, broker.Warning, fmt.Sprintf("broker %s confirms a message before it is on disk or on a replica, so a crash of its machine loses the last ones", n.name),
			"set flushDiskType=SYNC_FLUSH, or brokerRole=SYNC_MASTER with a replica")
	}
}

func (e *exam) topic(ctx context.Context, t broker.Topic) {
	r, err := e.route(ctx, t.Name)
	if err != nil {
		e.Add(broker.CheckConnection, broker.Problem, ofTopic(t.Name, err).Error(), "check the name, or create the topic")
		return
	}
	if len(r.writable) > len(r.readable) {
		e.Add(broker.CheckSettings, broker.Problem, fmt.Sprintf("topic %q has queues that are written to and not read", t.Name), "give it as many read queues as write queues, and the permission 6")
	}
	var age time.Duration
	for _, q := range r.readable {
		p, err := e.surveyQueue(ctx, q, e.group)
		var oldest *record
		if err == nil {
			oldest, err = e.recordAt(ctx, q, e.group, max(p.Position, p.Start))
		}
		if err != nil {
			e.Add(broker.CheckPermissions, broker.Problem, ofTopic(t.Name, err).Error(), fmt.Sprintf("grant Sub on the topic %q and on the group %q", t.Name, e.group))
			return
		} else if oldest != nil {
			age = max(age, time.Since(oldest.stored))
		}
	}
	if e.retention > 0 && age > e.retention/2 {
		e.Add(broker.CheckRetention, broker.Problem, fmt.Sprintf("the oldest unfinished message of %q has waited %v, and the broker keeps it for %v", t.Name, age.Round(time.Minute), e.retention),
			"consume faster, or raise fileReservedTime")
	} else if e.retention > 0 {
		e.Pass(broker.CheckRetention, fmt.Sprintf("the backlog is well within the %v that the brokers keep messages", e.retention))
	}

	if letters, err := e.route(ctx, t.DeadLetter); err == nil && len(letters.writable) == 0 {
		e.Add(broker.CheckDeadLetters, broker.Problem, fmt.Sprintf("topic %q cannot be written to, so a message that fails is held", t.DeadLetter), "give it the permission 6")
	}
	kept := "fileReservedTime"
	if e.retention > 0 {
		kept = e.retention.String()
	}
	e.Add(broker.CheckDeadLetters, broker.Warning, "RocketMQ deletes a dead letter after "+kept+", or sooner on a full disk", "alert on weir_dead_letters_total, and replay or export them in time")
	if _, err := e.route(ctx, e.stateTopic(t.Name, e.group)); err != nil {
		e.Add(broker.CheckPermissions, broker.Unknown, fmt.Sprintf("topic %q, without which no member consumes, does not exist yet", e.stateTopic(t.Name, e.group)),
			"a member creates it at its start, if this user may")
	}
}
