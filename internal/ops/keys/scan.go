package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/parking"
)

// parallelReads is how many parking logs are read at once.
const parallelReads = 4

// A Filter selects the keys that match all of its fields. Its zero value selects every key that waits.
type Filter struct {
	Key     *string // as package spell writes it
	KeyPart string  // as spell.Contains takes it
	Ref     string
	Topic   string
	Tenant  string // as package spell writes it
	Error   string // a part of the last error or of its pattern, in any letter case

	name      spell.Name // of Key, set by scan
	tenant    spell.Name // of Tenant, likewise
	partition *int32
}

// Parse checks a key that a user has typed, and returns it for a Filter.
func Parse(text string) (string, error) {
	_, err := spell.Parse(text)
	return text, err
}

func (f *Filter) matches(k *Key) bool {
	return (f.Key == nil || f.name.MatchesKnown(k.name)) &&
		(f.KeyPart == "" || spell.Contains(k.name, f.KeyPart)) &&
		(f.Tenant == "" || f.tenant.MatchesSpelled(k.Tenant)) &&
		(f.Error == "" || errtext.Matches(k.Error, k.name, f.Error)) &&
		(f.Ref == "" || f.Ref == k.ref())
}

func (f *Filter) covers(partition int32) bool { return f.partition == nil || *f.partition == partition }

// repairTopics is topicsOf for a command, in which a pattern's name stands for all its topics. Their names might not fit.
func (c *Client) repairTopics(f *Filter) []string {
	if pattern := c.monitor.Pattern(); pattern != nil && f.Topic == "" && !c.monitor.IsNarrowed() {
		return []string{pattern.Name()}
	}
	return c.topicsOf(f)
}

// topicsOf returns those of the group's topics that a filter leaves.
func (c *Client) topicsOf(f *Filter) []string {
	wanted := c.merged.Widen([]string{f.Topic})
	return slices.DeleteFunc(slices.Clone(c.topics), func(topic string) bool { return f.Topic != "" && !slices.Contains(wanted, topic) })
}

// present fills in the fields that cost something, for a key that is shown.
func (k *Key) present() {
	k.Key = cmp.Or(spell.Short(k.name, spell.Known), spell.None)
	k.Ref = k.ref()
	k.Error = mask.Secrets(k.Error)
	k.ErrorLine = mask.Secrets(errtext.Line(k.Error))
}

// Coverage says what a search for keys could not see, or has left out.
type Coverage struct {
	// Unreadable has a sentence for each parking log that could not be read. Its keys are missing.
	Unreadable []string `json:"unreadable"`

	// Partial has a sentence for each reason why keys that are not parked may be missing.
	Partial []string `json:"partial"`

	// Others counts the keys that wait in the places that were searched, and do not match the filter.
	Others int64 `json:"others"`

	// Orphaned has sentences for each topic on which matching keys are parked for partitions that no longer exist.
	Orphaned []string `json:"orphaned,omitempty"`

	causes         []error // of Unreadable
	isOrderUnknown bool
}

// Err returns the errors of the parking logs that could not be read, or nil.
func (c *Coverage) Err() error { return errors.Join(c.causes...) }

// A place is where a key waits.
type place struct {
	topic     string
	partition int32
	name      string
}

// A scan is one search for keys, in the parking logs and the members' reports.
type scan struct {
	client *Client
	filter Filter
	merged status.Merged

	// each is called for every key that matches, one at a time. index is that of a parked key, and otherwise nil.
	each func(k Key, index *parking.Index)

	mu       sync.Mutex
	reported map[place][]Key // by the members, less those that have been found parked
	coverage Coverage
	foundAny bool // whether or not it matches
}

// scan calls each for the keys that match a filter, in no order. It keeps only a few logs' indexes in memory at a time.
func (c *Client) scan(ctx context.Context, f Filter, each func(Key, *parking.Index)) (_ Coverage, err error) {
	if f.Key != nil {
		if f.name, err = spell.Parse(*f.Key); err != nil {
			return Coverage{}, err
		}
	}
	if f.tenant, err = spell.Parse(f.Tenant); err != nil {
		return Coverage{}, err
	}
	s := &scan{client: c, filter: f, merged: c.merged, each: each, reported: map[place][]Key{}, coverage: Coverage{Unreadable: []string{}, Partial: []string{}}}
	topics := c.topicsOf(&f)
	peers, err := c.monitor.Peers(ctx)
	if err != nil && !errors.Is(err, broker.ErrNoDestination) {
		s.coverage.Partial = append(s.coverage.Partial, "Only parked keys are listed, since the members' reports cannot be read: "+brokerurl.Redact(err.Error()))
	}
	s.addReports(peers, topics)
	if c.orphansErr != nil {
		s.coverage.Partial = append(s.coverage.Partial, "Keys of deleted topics may be missing: "+brokerurl.Redact(c.orphansErr.Error()))
	}

	if store, ok := c.monitor.Broker.(ops.ParkingStore); ok {
		for _, topic := range topics {
			s.readTopic(ctx, store, c.monitor.Group, topic)
		}
	}
	for _, keys := range s.reported {
		for _, k := range keys {
			s.offer(k, nil)
		}
	}
	s.coverage.isOrderUnknown = c.isOrderUnknown(peers)
	if s.coverage.isOrderUnknown && !s.foundAny && c.monitor.IsNarrowed() {
		s.coverage.Partial = append(s.coverage.Partial, orderUnknownSentence)
	}
	slices.Sort(s.coverage.Unreadable)
	slices.Sort(s.coverage.Orphaned)
	return s.coverage, ctx.Err()
}

// offer passes a key on if it matches the filter, and otherwise counts it.
func (s *scan) offer(k Key, index *parking.Index) {
	s.foundAny = true
	if !s.filter.matches(&k) {
		s.coverage.Others++
		return
	}
	k.orphan = s.client.orphanOf(&k)
	if k.orphan != nil {
		if text := explainOrphan(k.orphan); !slices.Contains(s.coverage.Orphaned, text) {
			s.coverage.Orphaned = append(s.coverage.Orphaned, text)
		}
	}
	s.each(k, index)
}

// mayOmitKeys reports whether a member's list of stuck messages is full while it has messages that are not parked.
func mayOmitKeys(p *member.Peer, topics []string) bool {
	hasUnparked := slices.ContainsFunc(p.Report.Topics, func(t member.TopicReport) bool {
		return p.Paces[t.Topic].Buffered > 0 && slices.ContainsFunc(topics, t.MayCover)
	})
	return len(p.Report.Stuck) >= member.MaxStuck && hasUnparked
}

// addReports notes the keys that the live members report.
func (s *scan) addReports(peers []member.Peer, topics []string) {
	isPartial := false
	for i := range peers {
		p := &peers[i]
		if p.Report == nil || p.Verdict != member.Alive && p.Verdict != member.Suspect {
			continue
		}
		isPartial = isPartial || mayOmitKeys(p, topics)
		for j := range p.Report.Stuck {
			k := keyInMemory(p, &p.Report.Stuck[j])
			k.merged = s.merged
			k.setMessageTopic(cmp.Or(k.stuck.MessageTopic, k.Topic))
			if slices.Contains(topics, k.Topic) && s.filter.covers(k.Partition) {
				at := place{k.Topic, k.Partition, k.name}
				s.reported[at] = append(s.reported[at], k)
			}
		}
	}
	if isPartial {
		s.coverage.Partial = append(s.coverage.Partial,
			fmt.Sprintf("A member reports only its %d oldest stuck messages, so more keys may wait in its memory. Those are listed once they are parked.", member.MaxStuck))
	}
}

// readTopic reads the parking logs of one topic.
func (s *scan) readTopic(ctx context.Context, store ops.ParkingStore, group, topic string) {
	logs, err := store.ParkingLogs(ctx, group, topic)
	if err != nil {
		s.addUnreadable(fmt.Errorf("the parked keys of %q cannot be read: %w", topic, err))
		return
	}
	var readers errgroup.Group
	readers.SetLimit(parallelReads)
	for _, log := range logs {
		if s.filter.covers(log.Partition) {
			readers.Go(func() error {
				s.readLog(ctx, topic, log)
				return nil
			})
		}
	}
	_ = readers.Wait() // each has recorded its error
}

func (s *scan) readLog(ctx context.Context, topic string, log ops.ParkingLog) {
	index, err := parking.ReadIndex(ctx, log.ParkingLog)
	if err != nil {
		s.addUnreadable(fmt.Errorf("the parked keys of partition %d of %q cannot be read from %q: %w", log.Partition, topic, log.Name(), err))
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stored := range index.Keys {
		k := parkedKey(topic, log.Partition, stored)
		k.merged = s.merged
		at := place{topic, log.Partition, stored.Name}
		if reported := s.reported[at]; len(reported) == 1 {
			k.addAttempt(reported[0].stuck)
		}
		delete(s.reported, at)
		s.offer(k, index)
	}
}

func (s *scan) addUnreadable(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.coverage.causes = append(s.coverage.causes, err)
	s.coverage.Unreadable = append(s.coverage.Unreadable, brokerurl.Redact(err.Error()))
}
