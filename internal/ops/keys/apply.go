package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

const (
	// followFor is how long Apply watches one key for the end of its attempt or dead letter.
	followFor      = 6 * time.Second
	followInterval = 250 * time.Millisecond
)

// ErrStale is the error of a repair that no member has found a message for.
var ErrStale = errors.New("nothing was changed: what was previewed has finished, is running, or has moved to another member; look again with weir keys list")

// A Result is what the members have done.
type Result struct {
	// Keys and Messages count what the members have retried, or set out to make dead letters of.
	Keys     int64 `json:"keys"`
	Messages int64 `json:"messages"`

	// Now is the key afterwards, for a repair of one key. It is null if that no longer waits.
	Now *Key `json:"now"`

	// Summary says the same in sentences.
	Summary []string `json:"summary"`

	refusal string // why a member has not taken the corrected body
}

func (r *Result) say(sentence string) { r.Summary = append(r.Summary, sentence) }

// Apply sends a Plan's command, and waits until the members say what they have done. For one key it
// then watches for a few seconds how that ends. The Result is meaningful also with an error.
func (c *Client) Apply(ctx context.Context, plan *Plan) (Result, error) {
	result := Result{Summary: []string{}}
	seq, err := c.monitor.Send(ctx, fleet.Command{Repair: &plan.Repair})
	if err != nil {
		return result, err
	}
	var silent []string
	_, err = c.monitor.Await(ctx, func(peers []member.Peer) bool {
		silent = result.count(plan, seq, peers)
		return len(silent) == 0 || plan.One != nil && result.Keys > 0 || result.refusal != ""
	})
	if result.Keys > 0 {
		result.describe(plan)
	}
	switch {
	case err != nil:
		return result, fmt.Errorf("the command is stored, but the members' answers cannot be read: %w", err)
	case plan.One != nil && result.Keys > 0:
		return result, c.follow(ctx, plan, &result)
	case result.refusal != "":
		return result, errors.New("nothing was changed: " + result.refusal)
	case len(silent) > 0:
		return result, fmt.Errorf("the command is stored, but these members have not answered, and may yet carry it out: %s", strings.Join(silent, ", "))
	case result.Keys == 0:
		return result, ErrStale
	case result.Keys < plan.Keys:
		result.say("Left alone, for having gone on or moved to another member since the preview: " + plain.Count(plan.Keys-result.Keys, "key") + ".")
	}
	return result, nil
}

// count sums up the members' answers to the command of number seq, and returns the ids of those that have given none.
func (r *Result) count(plan *Plan, seq int64, peers []member.Peer) (silent []string) {
	answers := map[string]member.RepairResult{}
	for _, p := range peers {
		if p.Report == nil {
			continue
		}
		if i := slices.IndexFunc(p.Report.Repairs, func(done member.RepairResult) bool { return done.Seq == seq }); i >= 0 {
			answers[p.ID] = p.Report.Repairs[i]
		}
	}
	r.Keys, r.Messages = 0, 0
	for _, m := range plan.Repair.Members {
		answer, answered := answers[m.ID]
		if !answered {
			silent = append(silent, m.ID)
		}
		r.Keys += int64(answer.Keys)
		r.Messages += answer.Messages
		r.refusal = cmp.Or(r.refusal, answer.Refusal)
	}
	return silent
}

func (r *Result) describe(plan *Plan) {
	keys := plain.Count(r.Keys, "key")
	switch {
	case plan.Repair.Action != fleet.RetryFirst:
		r.say("The members have given up " + plain.Count(r.Messages, "message") + " of " + keys + ". weir dlq list --reason skipped shows the dead letters once they are stored.")
	case plan.Paused:
		r.say("The members will retry " + keys + " after weir resume.")
	case plan.One == nil:
		r.say("The members are retrying " + keys + ". Those that fail again stay in weir keys list.")
	default:
		r.say("The member that has the key has retried it.")
	}
}

// follow watches the one key of a plan until its first message has finished or failed again, and adds that to the result.
func (c *Client) follow(ctx context.Context, plan *Plan, r *Result) error {
	before := plan.One
	isRetry := plan.Repair.Action == fleet.RetryFirst
	if isRetry && plan.Paused {
		r.Now = before
		return nil
	}
	for end := time.Now().Add(followFor); ; {
		var err error
		if r.Now, err = c.lookAgain(ctx, before); err != nil {
			return fmt.Errorf("it is not known how that has ended: %w", err)
		}
		if r.hasEnded(plan) || time.Now().After(end) {
			break
		}
		pause.For(ctx, followInterval)
	}

	name := "Key " + plain.Name(before.Key)
	switch now := r.Now; {
	case now == nil:
		r.say(name + " no longer waits.")
	case now.State == Flowing:
		r.say(name + " goes on, with " + plain.Count(now.Messages, "message") + " to go.")
	case now.Ref != before.Ref && before.Parked:
		r.say(name + " has gone on, and now waits for a later message: " + now.Error)
	case now.Ref != before.Ref || isRetry && hasFailedAgain(before, now):
		r.say(name + " waits again: " + now.Error)
	case isRetry:
		r.say(name + " still waits: the attempt has failed in the same way, or has not ended yet. Its last error: " + now.Error)
	default:
		r.say(name + " still waits, since its dead letter is not stored yet. Its last error: " + now.Error)
	}
	return nil
}

// lookAgain returns a key as it is now, or nil if it no longer waits.
func (c *Client) lookAgain(ctx context.Context, before *Key) (*Key, error) {
	found, coverage, err := c.find(ctx, Filter{Key: &before.Key, Topic: before.Topic, partition: &before.Partition})
	if err := errors.Join(err, coverage.Err()); err != nil || len(found) == 0 {
		return nil, err
	}
	same := slices.IndexFunc(found, func(m match) bool { return m.Ref == before.Ref })
	return &found[max(0, same)].Key, nil
}

// hasEnded reports whether the key has changed in a way that shows the end of a plan's attempt or dead letters.
func (r *Result) hasEnded(plan *Plan) bool {
	before, now := plan.One, r.Now
	switch {
	case now == nil:
		return true
	case before.Parked && !now.Parked:
		return false // its member's report is older than the log
	case plan.Repair.Action == fleet.DeadLetterAll && now.State == Flowing:
		return false
	}
	return now.Ref != before.Ref || plan.Repair.Action == fleet.RetryFirst && hasFailedAgain(before, now)
}

// hasFailedAgain reports whether two looks at one message show that another attempt has ended in between.
func hasFailedAgain(before, now *Key) bool {
	isRescheduled := now.Due != nil && (before.Due == nil || !now.Due.Equal(*before.Due))
	return now.Attempts > before.Attempts || now.Error != before.Error || isRescheduled
}
