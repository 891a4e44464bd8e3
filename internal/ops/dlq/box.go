package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A Box is where a group's dead letters are.
type Box struct {
	archivist ops.DeadLetterStore
	log       bool
	names     broker.Names
	group     string
	topics    []broker.Topic

	// Progress, if set, hears how many of a stage's letters are done.
	Progress func(stage string, done, total int64)
}

// Open does no I/O.
func Open(b broker.Broker, group string, topics []broker.Topic) (*Box, error) {
	archivist, ok := b.(ops.DeadLetterStore)
	if !ok {
		return nil, fmt.Errorf("weir cannot read dead letters on %s", b.Traits().Name)
	}
	return &Box{archivist: archivist, log: b.Traits().Log, names: b.Traits().Names, group: group, topics: topics}, nil
}

// Destinations returns the topics or queues that hold them.
func (b *Box) Destinations() (names []string) {
	for _, t := range b.topics {
		if !slices.Contains(names, t.DeadLetter) {
			names = append(names, t.DeadLetter)
		}
	}
	return names
}

// A Filter picks dead letters. Its zero value picks all.
type Filter struct {
	IDs          []string // or their beginnings
	Key          *string
	Reason       string
	Error        string // a part of it or of its Kind, in any letter case
	Pattern      string // that of a Kind
	Since, Until time.Time
}

func (f *Filter) picks(l *Letter) bool {
	return (f.Key == nil || l.Key == *f.Key) && (f.Reason == "" || strings.EqualFold(l.Reason, f.Reason)) &&
		!l.FailedAt.Before(f.Since) && (f.Until.IsZero() || !l.FailedAt.After(f.Until)) &&
		(f.Error == "" || f.findsError(l)) &&
		(f.Pattern == "" || patternOf(l.Error, l.Key) == f.Pattern) &&
		(len(f.IDs) == 0 || slices.ContainsFunc(f.IDs, func(id string) bool { return strings.HasPrefix(l.identify(), strings.ToLower(id)) }))
}

func (f *Filter) findsError(l *Letter) bool {
	want := strings.ToLower(strings.TrimSuffix(f.Error, "..."))
	return strings.Contains(strings.ToLower(l.Error), want) || strings.Contains(want, "#") && strings.Contains(strings.ToLower(patternOf(l.Error, l.Key)), want)
}

// owns tells the group's letters from others' in a destination that they share. A queue
// has one group, whatever its members call that.
func (b *Box) owns(l *Letter, destination string) bool {
	ofSpringRetry := !l.ours && strings.HasPrefix(l.group, b.group+"-retry")
	if b.log && l.group != "" && l.group != b.group && !ofSpringRetry {
		return false
	}
	i := slices.IndexFunc(b.topics, func(t broker.Topic) bool { return t.DeadLetter == destination && (l.Topic == t.Name || l.Topic == "") })
	if i >= 0 && l.Topic == "" && !slices.ContainsFunc(b.topics[i+1:], func(t broker.Topic) bool { return t.DeadLetter == destination }) {
		l.Topic = b.topics[i].Name
	}
	return i >= 0
}

// knowsNames keeps a tool that lacks the members' names from replaying to a topic that none of them
// reads, and from taking replayed letters for new ones. Other names than the letter's may be newer.
func (b *Box) knowsNames(l *Letter) error {
	for pair := range strings.SplitSeq(l.renamed, ",") {
		if role, _, _ := strings.Cut(pair, "="); slices.Contains(broker.ReplayRoles, broker.Role(role)) && b.names[broker.Role(role)] == "" {
			return fmt.Errorf("the members have renamed weir's topics; give their config file, or --rename %.600q", l.renamed)
		}
	}
	return nil
}

// A Reach says how far a reading got.
type Reach struct {
	Read     int64 `json:"read"`
	Total    int64 `json:"total"`
	Complete bool  `json:"complete"`
}

// errEnough ends a reading early.
var errEnough = errors.New("enough")

const progressEvery = 1024

// visit reads each destination that exists with open, and calls each for what the filter picks.
// It stops once patience has passed, unless that is zero.
func (b *Box) visit(ctx context.Context, f Filter, patience time.Duration, open func(destination string, each func(*broker.Message) error) error, each func(*Letter) error) (r Reach, err error) {
	began := time.Now()
	var present []string
	for _, destination := range b.Destinations() {
		n, err := b.archivist.CountDeadLetters(ctx, destination)
		if errors.Is(err, broker.ErrNoDestination) {
			continue
		} else if err != nil && !errors.Is(err, ops.ErrUncounted) {
			return r, err
		}
		r.Total, present = r.Total+n, append(present, destination)
	}
	if len(present) == 0 {
		return r, fmt.Errorf("there is no %q, which a member creates when it starts; check the names of the group and the topic, or give --dead-letter", strings.Join(b.Destinations(), ", "))
	}
	for _, destination := range present {
		var l Letter
		err = open(destination, func(m *broker.Message) error {
			if r.Read%progressEvery == 0 && r.Read > 0 {
				if b.report("reading", r.Read, r.Total); patience > 0 && time.Since(began) > patience {
					return errEnough
				}
			}
			r.Read++
			if l = parse(m); !b.owns(&l, destination) {
				return nil
			}
			if err := b.knowsNames(&l); err != nil || !f.picks(&l) {
				return err
			}
			return each(&l)
		})
		if errors.Is(err, errEnough) {
			return r, nil
		} else if err != nil {
			return r, err
		}
	}
	r.Total, r.Complete = r.Read, true
	return r, nil
}

func (b *Box) read(ctx context.Context, f Filter, patience time.Duration, each func(*Letter) error) (Reach, error) {
	return b.visit(ctx, f, patience, func(destination string, each func(*broker.Message) error) error {
		return b.archivist.ReadDeadLetters(ctx, destination, each)
	}, each)
}

func (b *Box) report(stage string, done, total int64) {
	if b.Progress != nil {
		b.Progress(stage, done, max(done, total))
	}
}
