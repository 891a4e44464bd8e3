package engine

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

const (
	// censusLifePerKey is how long a census is kept, for each key in it. Taking one holds the engine's
	// lock for a time that grows with the keys, and this keeps that a small, fixed part of all time.
	censusLifePerKey = 50 * time.Microsecond

	// maxCensusTenants is how many tenants of a topic are counted. Keys come in no order, so a
	// tenant that has a large part of them is among the first.
	maxCensusTenants = 1000
)

// A census divides the parked keys by what they wait for. Reports, heartbeats and Stats share one.
type census struct {
	at      sched.Time
	keys    int
	claims  map[sched.ClaimID]*claimCensus
	tenants map[string][]member.ParkedTenant // by topic; the few that are reported
	gravest []countedKey                     // of the keys that wait
}

// A claimCensus is the part of a census that is about one claim.
type claimCensus struct {
	failing, postponed, damaged int   // keys
	notDue                      int   // those of the postponed keys that are only scheduled
	runnable                    int64 // the messages of the other keys
	nextDue                     int64 // in Unix milliseconds, or zero
}

// A countedKey is a copy of a parked key's state.
type countedKey struct {
	parking.Key
	claim    sched.ClaimID
	messages int64
}

// ParkedStats divide the parked keys of a claim by what they wait for. They may be a few seconds old.
type ParkedStats struct {
	FailingKeys, PostponedKeys, DamagedKeys int

	notDueKeys int // among PostponedKeys

	// WaitingMessages are those keys' messages.
	WaitingMessages int64

	NextDue time.Time
}

// parkedCensus returns a recent census of these claims, which are all that the member has. It needs the lock.
func (e *Engine) parkedCensus(claims []sched.ClaimStats) *census {
	keys := 0
	for i := range claims {
		keys += claims[i].ParkedKeys
	}
	now := e.clock.now()
	// The smaller number counts, so that a census is renewed at once when many keys have come or gone.
	life := time.Duration(min(keys, e.totals.census.keys)) * censusLifePerKey
	switch {
	case keys == 0:
		e.totals.census = census{}
	case now-e.totals.census.at >= life || keys > 2*e.totals.census.keys:
		e.totals.census = e.takeCensus(now)
	}
	return &e.totals.census
}

// takeCensus looks at every parked key. It needs the lock.
func (e *Engine) takeCensus(now sched.Time) census {
	c := census{at: now, claims: map[sched.ClaimID]*claimCensus{}, tenants: map[string][]member.ParkedTenant{}}
	tallies := map[string]tenantTally{}
	var (
		current sched.ClaimID
		counts  *claimCensus
		tally   tenantTally
		history *callHistory
	)
	_, outlasting := e.outlastingRetries(now)
	e.loop.sched.ParkedKeys(func(id sched.ClaimID, k *parking.Key, messages int64) {
		if counts == nil || id != current { // a claim's keys come together
			current = id
			counts = new(claimCensus)
			c.claims[id] = counts
			topic := e.claims.byID[id].topic()
			if tallies[topic] == nil {
				tallies[topic] = tenantTally{}
			}
			tally = tallies[topic]
			history = &e.claims.byID[id].totals.history
		}
		if outlasting[keyName{id, k.Name}] || e.parkedOnlyAwaitsTurn(history, k, now) {
			k = &parking.Key{Tenant: k.Tenant} // Its error is out of date, so it counts as flowing.
		}
		c.keys++
		counts.add(k, messages)
		tally.add(k, messages)
		if k.Waits() && messages > 0 {
			c.rank(id, k, messages)
		}
	})
	for topic, tally := range tallies {
		c.tenants[topic] = tally.largest()
	}
	return c
}

func (c *claimCensus) add(k *parking.Key, messages int64) {
	switch {
	case !k.Waits() || messages == 0:
		c.runnable += messages
		return
	case k.State == parking.Damaged:
		c.damaged++
	case k.State == parking.Postponed:
		c.postponed++
		if isNotDue(k) {
			c.notDue++
		}
	default:
		c.failing++
	}
	if k.Due != 0 && (c.nextDue == 0 || k.Due < c.nextDue) {
		c.nextDue = k.Due
	}
}

// isNotDue reports whether a postponed key's job is only scheduled for later. The parking log keeps just the error's text.
func isNotDue(k *parking.Key) bool {
	return strings.Contains(k.Error.String(), sched.ErrScheduled.Error())
}

// gravity is higher for a key that people should hear of sooner.
func gravity(k *parking.Key) int {
	switch k.State {
	case parking.Damaged:
		return 2
	case parking.Postponed:
		if isNotDue(k) {
			return -1
		}
		return 0
	default:
		return 1
	}
}

// rank adds a key that waits to the gravest, if it is one of them. The order is total, so that reports stay alike.
func (c *census) rank(claim sched.ClaimID, k *parking.Key, messages int64) {
	i := len(c.gravest)
	for ; i > 0; i-- {
		other := &c.gravest[i-1]
		order := cmp.Or(gravity(k)-gravity(&other.Key), cmp.Compare(messages, other.messages), cmp.Compare(other.Since, k.Since), cmp.Compare(other.Run, k.Run))
		if order <= 0 {
			break
		}
	}
	if i < member.MaxParkedKeys {
		c.gravest = slices.Insert(c.gravest, i, countedKey{*k, claim, messages})
		c.gravest = c.gravest[:min(len(c.gravest), member.MaxParkedKeys)]
	}
}

// of returns the figures of a claim. What has been parked since the census is taken to wait, if any key did.
func (c *census) of(s *sched.ClaimStats) ParkedStats {
	counts := c.claims[s.Claim]
	if counts == nil || s.ParkedKeys == 0 || counts.failing+counts.postponed+counts.damaged == 0 {
		return ParkedStats{}
	}
	return ParkedStats{
		FailingKeys: counts.failing, PostponedKeys: counts.postponed, DamagedKeys: counts.damaged, notDueKeys: counts.notDue,
		WaitingMessages: max(0, s.ParkedMessages-counts.runnable), NextDue: dueTime(counts.nextDue),
	}
}

// A tenantTally counts the parked keys of a topic's tenants.
type tenantTally map[parking.Text]*member.ParkedTenant

func (t tenantTally) add(k *parking.Key, messages int64) {
	if k.Tenant == (parking.Text{}) {
		return
	}
	tenant := t[k.Tenant]
	if tenant == nil {
		if len(t) == maxCensusTenants {
			return
		}
		tenant = &member.ParkedTenant{Tenant: logs.Key(k.Tenant.String())}
		t[k.Tenant] = tenant
	}
	tenant.Keys++
	tenant.Messages += messages
	if k.Waits() && messages > 0 {
		tenant.WaitingKeys++
		if k.State != parking.Postponed && k.State != parking.Damaged {
			tenant.FailingKeys++
		}
	}
}

// largest returns the tenants that are reported.
func (t tenantTally) largest() []member.ParkedTenant {
	var all []member.ParkedTenant
	for _, tenant := range t {
		all = append(all, *tenant)
	}
	slices.SortFunc(all, member.CompareTenants)
	return slices.Clone(all[:min(len(all), member.MaxTenants)])
}

// dueTime returns a parked key's due time, which is zero if none is set.
func dueTime(unixMilli int64) time.Time {
	if unixMilli == 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMilli).UTC()
}

// earlier returns the earlier of two times, of which zero stands for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
