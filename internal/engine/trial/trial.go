// Package trial runs one member's trial of a canary: it picks the canary's jobs, compares the
// results with the stable handler's, and rolls the canary back when it does clearly worse.
package trial

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/member/canary"
	"github.com/weir/weir/internal/sched"
)

// A Mode says where the canary runs.
type Mode uint8

// The modes.
const (
	None          Mode = iota
	SecondHandler      // beside the stable handler, in this member
	WholeMember        // this member is of a canary fleet, and the stable handler runs in others
)

// Config describes a member's canary.
type Config struct {
	Mode Mode

	// Percent and Header say which messages a SecondHandler gets, until a command says otherwise.
	Percent float64
	Header  string
}

// Stats describe a trial, as weir.CanaryStats does.
type Stats struct {
	Percent      float64
	Header       string
	RolledBack   bool
	Done, Failed int64
}

// A Trial is the state of a member's canary. It is safe for concurrent use. Follow, FailedEpoch and Stats accept a nil Trial.
type Trial struct {
	cfg Config
	log *slog.Logger

	mu           sync.Mutex
	epoch        string // names this trial in the group; a new one starts it afresh
	choice       canary.Choice
	judge        canary.Judge
	stableOutage bool // the stable members of a canary fleet all fail
	rolledBack   bool
	done, failed int64
}

// New returns a Trial, or nil if cfg has no canary. log must not block.
func New(cfg Config, log *slog.Logger) *Trial {
	if cfg.Mode == None {
		return nil
	}
	return &Trial{cfg: cfg, log: log}
}

// Follow takes in the group's commands, and what the other members have found.
func (t *Trial) Follow(plan *member.Plan) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if plan.Epoch != t.epoch {
		t.restart(plan)
	}
	if plan.RolledBack && !t.rolledBack {
		t.rollBack("another member has found it worse")
	}
	if t.cfg.Mode == WholeMember {
		t.judge.Assume(plan.Stable.Errors, time.Duration(plan.Stable.LatencyMS*float64(time.Millisecond)))
		t.stableOutage = plan.Stable.Failing > 0 && plan.Stable.Working == 0
	}
}

// restart begins a new epoch, with no results.
func (t *Trial) restart(plan *member.Plan) {
	t.epoch = plan.Epoch
	t.judge = canary.Judge{}
	t.rolledBack = false
	t.choice = canary.Choice{}
	if t.cfg.Mode == SecondHandler && !plan.Canary.Off {
		commanded := canary.Choice{Percent: plan.Canary.Percent, Header: plan.Canary.Header}
		t.choice = cmp.Or(commanded, canary.Choice{Percent: t.cfg.Percent, Header: t.cfg.Header})
	}
}

func (t *Trial) rollBack(why string) {
	t.rolledBack = true
	t.log.Error("the canary is rolled back, until weir canary or another app version tries it again", "cause", why)
}

// FailedEpoch returns the trial's epoch if the canary is rolled back, and otherwise "".
func (t *Trial) FailedEpoch() string {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.rolledBack {
		return ""
	}
	return t.epoch
}

// Pick reports whether a job is the canary's, which its first item decides. The items that are for
// the other handler are left out of the job, and come back in a later one.
func (t *Trial) Pick(job *sched.Job) bool {
	if t.cfg.Mode == WholeMember {
		return true
	}
	t.mu.Lock()
	choice := t.choice
	rolledBack := t.rolledBack
	t.mu.Unlock()
	if rolledBack {
		return false
	}
	forCanary := func(item *sched.Item) bool { return item.Route == sched.Either && choice.Takes(item.Message) }
	items := job.Items
	isCanary := forCanary(&items[0])
	kept := 1
	isKept := true
	for i := 1; i < len(items); i++ {
		isKept = (isKept || !items[i].Follows()) && forCanary(&items[i]) == isCanary
		if isKept {
			items[kept], items[i] = items[i], items[kept]
			kept++
		} else if job.IsRun() {
			break // nothing may overtake the item that is left out
		}
	}
	job.LeftOut = len(items) - kept
	return isCanary
}

// Review learns from a job's results. It changes the canary's failures to sched.Diverted, which
// sends those messages to the stable handler.
func (t *Trial) Review(job *sched.Job, isCanary bool, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	items := job.Ran()
	for i := range items {
		r := job.ResultOf(i)
		switch {
		case r.Outcome == sched.NotYet, r.Outcome == sched.Unstarted:
		case isCanary:
			t.reviewCanary(r, took)
		default:
			t.reviewStable(&items[i], r, took)
		}
	}
	if why := t.judge.Verdict(); why != "" && !t.rolledBack {
		t.rollBack(why)
	}
}

func (t *Trial) reviewCanary(r *sched.Result, took time.Duration) {
	if r.Scheduled {
		return // it has neither failed nor succeeded yet
	}
	done := r.Outcome == sched.Done
	t.judge.Canary(done, took)
	if done {
		t.done++
		return
	}
	t.failed++
	r.Outcome = sched.Diverted
	// A canary fleet never sees what the stable handler makes of the message, so it is blamed unless that fails everything.
	if t.cfg.Mode == WholeMember && !t.stableOutage {
		t.judge.Blame()
	}
}

func (t *Trial) reviewStable(item *sched.Item, r *sched.Result, took time.Duration) {
	done := r.Outcome == sched.Done
	switch {
	case item.Route == sched.Fallback && done:
		t.judge.Blame() // the canary has just failed this message
	case item.Route == sched.Either && item.Attempt == 1 && r.Outcome != sched.Postponed:
		t.judge.Stable(done, took)
	}
}

// Stats returns the trial's figures, or nil without a canary.
func (t *Trial) Stats() *Stats {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return &Stats{Percent: t.choice.Percent, Header: t.choice.Header, RolledBack: t.rolledBack, Done: t.done, Failed: t.failed}
}
