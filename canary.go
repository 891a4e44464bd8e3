package weir

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/member/canary"
	"github.com/weir/weir/internal/sched"
)

// A Canary is a second handler on trial. A message that it does not finish goes to
// the stable handler at once, in its key's order and at no cost in attempts. When
// it does clearly worse, the whole group stops using it.
type Canary struct {
	// Set the one of the same kind as the Config's.
	Handler      Handler
	BatchHandler BatchHandler

	// It gets Percent of the keys, and the messages that have Header, which is NAME or
	// NAME=VALUE. With neither it gets none, until "weir canary" says so.
	Percent float64
	Header  string
}

// CanaryStats describe a member's canary.
type CanaryStats struct {
	Percent      float64
	Header       string
	RolledBack   bool
	Done, Failed int64
}

func (c *Config) resolveCanary(p *problems) {
	switch k := c.Canary; {
	case c.CanaryFleet && k != nil:
		p.add("CanaryFleet", "makes the handler itself the canary, so it takes no second one")
	case c.CanaryFleet && (c.Broker.Traits().Log || c.Broker.Traits().KeyedQueue):
		p.add("CanaryFleet", "needs a broker that routes messages to queues; on "+c.Broker.Traits().Name+", use a canary handler")
	case k == nil:
	case (k.Handler == nil) != (c.Handler == nil) || (k.BatchHandler == nil) != (c.BatchHandler == nil):
		p.add("Canary", "needs the same kind of handler as the stable one")
	default:
		c.Canary = new(*k)
		if err := (fleet.Canary{Percent: k.Percent, Header: k.Header}).Check(); err != nil {
			p.add("Canary", "is wrong: "+err.Error())
		}
	}
}

// A trial is the state of a member's canary. It is nil without one.
type trial struct {
	cfg *Config
	log *slog.Logger

	mu         sync.Mutex
	choice     canary.Choice
	epoch      string
	judge      canary.Judge
	outage     bool // among a canary fleet's stable members
	rolledBack bool
	done, bad  int64
}

func newTrial(cfg *Config, log *slog.Logger) *trial {
	if cfg.Canary == nil && !cfg.CanaryFleet {
		return nil
	}
	return &trial{cfg: cfg, log: log}
}

func (t *trial) follow(plan *member.Plan) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if plan.Epoch != t.epoch {
		t.epoch, t.judge, t.rolledBack, t.choice = plan.Epoch, canary.Judge{}, false, canary.Choice{}
		if own := t.cfg.Canary; own != nil && !plan.Canary.Off {
			ordered := canary.Choice{Percent: plan.Canary.Percent, Header: plan.Canary.Header}
			t.choice = cmp.Or(ordered, canary.Choice{Percent: own.Percent, Header: own.Header})
		}
	}
	if plan.RolledBack && !t.rolledBack {
		t.rollBack("another member has found it worse")
	}
	if t.cfg.CanaryFleet {
		t.judge.Assume(plan.Stable.Errors, time.Duration(plan.Stable.LatencyMS*float64(time.Millisecond)))
		t.outage = plan.Stable.Failing > 0 && plan.Stable.Working == 0
	}
}

func (t *trial) rollBack(why string) {
	t.rolledBack = true
	t.log.Error("the canary is rolled back, until weir canary or another app version tries it again", "cause", why)
}

// failed returns the epoch, if that is rolled back.
func (t *trial) failed() string {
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

// pick reports whether a job is the canary's. The items that are for the other handler are skipped.
func (t *trial) pick(job *sched.Job) bool {
	if t.cfg.CanaryFleet {
		return true
	}
	t.mu.Lock()
	choice, off := t.choice, t.rolledBack
	t.mu.Unlock()
	if off {
		return false
	}
	takes := func(item *sched.Item) bool { return item.Route == sched.Either && choice.Takes(item.Message) }
	items := job.Items
	side, n := takes(&items[0]), 1
	for i := 1; i < len(items) && (i == n || !job.IsRun()); i++ {
		if takes(&items[i]) == side {
			items[n], items[i] = items[i], items[n]
			n++
		}
	}
	job.LeftOut = len(items) - n
	return side
}

// review learns from a job's results, and turns the canary's failures over to the stable handler.
func (t *trial) review(job *sched.Job, isCanary bool, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, item := range job.Ran() {
		r := job.ResultOf(i)
		switch ok := r.Outcome == sched.Done; {
		case r.Outcome == sched.NotYet:
		case !isCanary && item.Route == sched.Fallback && ok:
			t.judge.Blame()
		case !isCanary && item.Route == sched.Either && item.Attempt == 1 && r.Outcome != sched.Postponed:
			t.judge.Stable(ok, took)
		case isCanary && ok:
			t.done++
			t.judge.Canary(true, took)
		case isCanary:
			t.bad, r.Outcome = t.bad+1, sched.Diverted
			if t.judge.Canary(false, took); t.cfg.CanaryFleet && !t.outage {
				t.judge.Blame()
			}
		}
	}
	if why := t.judge.Verdict(); why != "" && !t.rolledBack {
		t.rollBack(why)
	}
}

func (t *trial) stats() *CanaryStats {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return &CanaryStats{Percent: t.choice.Percent, Header: t.choice.Header, RolledBack: t.rolledBack, Done: t.done, Failed: t.bad}
}
