package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

var (
	errBroker      = errors.New("the broker failed")
	errUnconfirmed = errors.New("the claim is not confirmed")
)

// A parkingLog is the model broker's broker.ParkingLog. The real parking.Store works on it.
type parkingLog struct {
	world   *world
	exists  bool
	failing bool
	records []broker.ParkingRecord
	next    int64

	// keys is how many are parked, as of the record before countedAt.
	keys      int
	countedAt int64
}

func (*parkingLog) Name() string                            { return "parked" }
func (*parkingLog) Retention(context.Context) time.Duration { return 0 }

// fails reports whether a call should fail. Failures come in runs.
func (l *parkingLog) fails() bool {
	w := l.world
	if l.failing {
		l.failing = w.injectsFaults() && !w.oneIn(3)
	} else {
		l.failing = w.injectsFaults() && w.oneIn(25)
	}
	return l.failing
}

func (l *parkingLog) Last(context.Context) (*broker.ParkingRecord, error) {
	switch {
	case l.fails():
		return nil, errBroker
	case !l.exists:
		return nil, broker.ErrNoDestination
	case len(l.records) == 0:
		return nil, nil
	}
	return &l.records[len(l.records)-1], nil
}

func (l *parkingLog) Read(_ context.Context, from int64) ([]broker.ParkingRecord, error) {
	if l.fails() {
		return nil, errBroker
	}
	rest := l.from(from)
	return rest[:min(len(rest), 3)], nil
}

func (l *parkingLog) from(position int64) []broker.ParkingRecord {
	i := slices.IndexFunc(l.records, func(r broker.ParkingRecord) bool { return r.Position >= position })
	if i < 0 {
		return nil
	}
	return l.records[i:]
}

func (l *parkingLog) Prepare(context.Context) error {
	l.exists = true
	return nil
}

// Append may fail, and then store the record at once, much later or never. It may also store it twice.
func (l *parkingLog) Append(_ context.Context, data []byte) (int64, error) {
	w := l.world
	store := func() {
		l.records = append(l.records, broker.ParkingRecord{Position: l.next, Data: data})
		l.next += 1 + w.rand.Int64N(2)
	}
	if l.fails() {
		switch w.rand.IntN(3) {
		case 0:
			store()
		case 1:
			w.after(w.upTo(3*session), store)
		}
		return 0, errBroker
	}
	position := l.next
	store()
	if l.fails() {
		w.after(w.upTo(session), store)
	}
	return position, nil
}

func (l *parkingLog) Trim(_ context.Context, before int64) error {
	l.records = l.from(before)
	return nil
}

// isEmpty reports whether a new owner would find no parked key.
func (l *parkingLog) isEmpty() bool {
	if l.countedAt != l.next {
		index, err := parking.ReadIndex(context.Background(), l)
		if err != nil {
			return false
		}
		l.keys = len(index.Keys)
		l.countedAt = l.next
	}
	return l.keys == 0
}

// newStore returns a claim's Store, which tidies its log far sooner than usual.
func (c *claim) newStore() *parking.Store {
	w := c.process.world
	return parking.NewStore(parking.Config{
		Log: c.partition.parked, Cache: new(parking.Cache), Limits: parking.Limits{SnapshotAfter: 30_000, CompactAfter: 60_000},
		Confirmed: func(context.Context) error {
			if c.ended || w.now >= c.heard+session {
				return errUnconfirmed
			}
			return nil
		},
	})
}

// call carries out a call on a claim's parking log. The process may die or freeze between the write and its result.
func (p *process) call(c *claim, call *sched.ParkingCall) {
	w := p.world
	if w.flaw == SettlesBeforeCopy {
		for _, copied := range call.Copies {
			c.settle(c.receiptOf(copied.Message))
		}
	}
	p.later(w.upTo(30*time.Millisecond), func() {
		call.Result = c.store.Do(context.Background(), &call.Call)
		for _, loaded := range call.Result.Messages {
			call.Arrivals = append(call.Arrivals, w.arrivalOf(new(loaded.Message.Clone())))
		}
		if call.Result.Err == nil {
			w.coverage.Copies += len(call.Copies)
		}
		w.coverage.TakenOver += len(call.Result.Keys)
		for _, gap := range call.Result.Gaps {
			w.fail("no-loss: a parked message is not in the log: %v", errorText{gap.Cause})
		}
		if call.Result.Replaced {
			w.fail("%v is taken for deleted", errorText{errors.New("the parking log")})
		}
		if errors.Is(call.Result.Err, parking.ErrUnreadable) {
			w.fail("no-loss: %v", errorText{call.Result.Err})
		}
		if w.flaw == PassesParked {
			for i, key := range call.Result.Keys {
				call.Result.Keys[i] = key.Clone()
				call.Result.Keys[i].Lane = uint64(sched.Unordered)
			}
		}
		// A message that runs alone is rightly blamed for any death, so these spare a member with one call.
		if len(call.Copies) > 0 && len(p.calls) != 1 && w.injectsFaults() && w.oneIn(15) {
			w.coverage.CrashesInMidCopy++
			p.die()
			return
		}
		p.later(w.upTo(30*time.Millisecond), func() { p.step(&sched.Inputs{Parking: []*sched.ParkingCall{call}}) })
	})
}

type errorText struct{ error }

func (e errorText) String() string { return e.Error() }

// crowd has a member's drivers say for a while that they can take no more, as when a commit's metadata is full.
func (w *world) crowd() {
	p := w.members[w.rand.IntN(len(w.members))].process
	if p == nil {
		return
	}
	for i := range 8 {
		p.later(time.Duration(i)*commitInterval, func() {
			for _, c := range slices.Clone(p.claims) {
				p.event(sched.Event{Kind: sched.Crowded, Claim: c.id})
			}
		})
	}
}

// repair retries or gives up on the keys that wait at a member, as an operator may.
func (w *world) repair() {
	p := w.members[w.rand.IntN(len(w.members))].process
	if p == nil {
		return
	}
	r := sched.Repair{Action: sched.RepairAction(w.rand.IntN(int(sched.DeadLetterAll) + 1))}
	p.later(0, func() {
		r.Pins.Before = w.now
		for _, problem := range p.sched.Problems() {
			r.Pins.Serials = append(r.Pins.Serials, problem.Serial)
		}
		p.sched.ParkedKeys(func(_ sched.ClaimID, key *parking.Key, _ int64) {
			if key.State == parking.Flowing && key.Run > r.Pins.Run {
				r.Pins.Run = key.Run
				r.Pins.Head = -1
			}
		})
		p.event(sched.Event{Kind: sched.Mend, Repair: &r})
	})
}

// original is sched.Config.Original. As in the engine, there is not always one at hand.
func (w *world) original(job *sched.Job, serial int64) *broker.Message {
	if w.oneIn(5) {
		return nil
	}
	return new(job.Items[job.IndexOf(serial)].Message.Clone())
}
