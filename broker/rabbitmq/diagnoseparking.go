package rabbitmq

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// These checks of weir doctor are on a queue's parking logs and its retry queue.

// truncating are the settings by which a stream deletes its oldest messages.
var truncating = []string{"max-age", "max-length-bytes"}

// checkParkingPermissions sees that the user may read or create the parking log that goes with a lock's suffix, and
// an ordered queue's retry queue. A member consumes without those, so their lack is only a warning.
func (e *diagnosis) checkParkingPermissions(queue, suffix string) {
	const noParking = ", so a key that waits can hold up others, and attempts start again with each member"
	log := e.names.parked(queue, suffix)
	switch {
	case !e.streams:
		e.Add(ops.CheckSettings, ops.Warning, "weir creates no streams here, and parks nothing"+noParking, "leave streams=false out of the URL, if the broker supports streams")
	case !e.mayUse(log):
		e.Add(ops.CheckPermissions, ops.Warning, fmt.Sprintf("this user may not read or create the stream %q"+noParking, log), useSetup)
	}
	if retry := e.names.helper(queue, broker.RoleRetry); suffix == "" && !e.mayUse(retry) {
		e.Add(ops.CheckPermissions, ops.Warning, fmt.Sprintf("this user may not read or create queue %q, so a replay runs after the queue's backlog", retry), useSetup)
	}
}

// mayUse reports whether the user may read one of weir's own queues, or create it if it is missing.
func (e *diagnosis) mayUse(name string) bool {
	if e.isThere(name) {
		return !e.mayNotRead(name)
	}
	return !e.mayNotDeclare(name)
}

// checkParkingSettings looks for settings that would delete parked messages or waiting replays.
func (e *diagnosis) checkParkingSettings(ctx context.Context, topic string, p backingQueue) {
	logs, err := e.parkingLogsOf(ctx, topic, p)
	if err != nil {
		e.Add(ops.CheckRetention, ops.Unknown, fmt.Sprintf("the parking logs of %q are unknown: %v", p.queue, err), "try again in a moment")
		return
	}
	for _, name := range logs {
		if q, ok := e.details(ctx, name); ok {
			e.checkParkingLog(name, &q)
		}
	}
	if len(logs) == 0 && e.streams {
		e.checkFutureLog(ctx, e.names.parked(p.queue, e.lockSuffixOf(p.queue)))
	}
	if p.hasRetryQueue {
		name := e.names.helper(p.queue, broker.RoleRetry)
		if q, ok := e.details(ctx, name); ok {
			e.checkLosses(ctx, ops.CheckSettings, name, &q)
		}
	}
}

// checkParkingLog checks a log that exists.
func (e *diagnosis) checkParkingLog(name string, q *queueDetails) {
	if q.Type != "stream" {
		e.Add(ops.CheckSettings, ops.Problem, fmt.Sprintf("the parking log %q is a %s queue, and must be a stream", name, q.Type), "delete it, or give the role parked another name")
		return
	}
	for _, setting := range truncating {
		if q.Policy[setting] != nil || q.Arguments["x-"+setting] != nil {
			e.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("the stream %q deletes parked messages at its %s", name, setting), useShield)
		}
	}
}

// A policyDetails is a policy as the management API lists it.
type policyDetails struct {
	Name       string                     `json:"name"`
	Pattern    string                     `json:"pattern"`
	ApplyTo    string                     `json:"apply-to"`
	Priority   int                        `json:"priority"`
	Definition map[string]json.RawMessage `json:"definition"`
}

// coversStream reports whether the policy's kind and pattern fit a stream.
func (p policyDetails) coversStream(name string) bool {
	matches, _ := regexp.MatchString(p.Pattern, name) // one that only Erlang understands is passed over
	return matches && slices.Contains([]string{"all", "queues", "streams"}, p.ApplyTo)
}

// checkFutureLog looks at the policy that a log would get when a member creates it.
func (e *diagnosis) checkFutureLog(ctx context.Context, name string) {
	policies, _ := ask[[]policyDetails](ctx, e.management, "policies", e.vhost) // not every user may list them
	policies = slices.DeleteFunc(policies, func(p policyDetails) bool { return !p.coversStream(name) })
	if len(policies) == 0 {
		return
	}
	p := slices.MaxFunc(policies, func(a, b policyDetails) int { return cmp.Compare(a.Priority, b.Priority) })
	found := slices.DeleteFunc(slices.Clone(truncating), func(setting string) bool { return p.Definition[setting] == nil })
	if len(found) > 0 {
		e.Add(ops.CheckRetention, ops.Warning, fmt.Sprintf("the policy %q matches the stream %q, which a member will create, and its %s may delete parked messages",
			p.Name, name, strings.Join(found, " and ")), useShield)
	}
}
