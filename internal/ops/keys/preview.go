package keys

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/correction"
	"github.com/weir/weir/internal/parking"
)

const (
	// previewedKeys is how many keys a Preview lists one by one.
	previewedKeys = 20

	// saveDelay covers the time in which a member stores the state of a parked key that has changed.
	saveDelay = 300 * time.Millisecond
)

var errNoMember = errors.New("nothing was changed: no running member has a claim and takes repairs, and only the one that has a key can repair it; " +
	"start one, resume a drained group, or upgrade the members")

// A Request says what to do with which keys. If its Filter has a Key or a Ref, it is for exactly one.
type Request struct {
	Action fleet.RepairAction
	Filter Filter

	// Body, unless it is nil, replaces that of the one key's first message.
	Body []byte
}

func (r *Request) isForOne() bool { return r.Filter.Key != nil || r.Filter.Ref != "" }

// Check says what is wrong with a Request, or returns nil. It does no I/O.
func (r *Request) Check() error {
	switch {
	case r.Body != nil && !r.isForOne():
		return errors.New("a corrected body is for one message; name its key")
	case r.Filter.KeyPart != "" && !r.isForOne(): // A command cannot carry it, so the members would repair every key.
		return errors.New("a part of a key picks keys only for a list; give the whole key, or pick many by their error or tenant")
	case len(r.Body) > fleet.MaxRepairBody:
		return fmt.Errorf("the corrected body has %s bytes, and a command carries at most %s; "+
			"for a larger one, run weir pause, weir keys dead-letter, weir dlq replay --body and weir resume, which keeps the key's order",
			humanize.Comma(int64(len(r.Body))), humanize.Comma(fleet.MaxRepairBody))
	}
	return nil
}

// A Preview is what a Request would do.
type Preview struct {
	Listing

	// Detail is set for a Request that is for one key.
	Detail *Detail `json:"detail,omitempty"`

	// Question and Consequences are sentences for the user.
	Question     string   `json:"question"`
	Consequences []string `json:"consequences"`

	// Plan is for Apply. It is nil if no key matches.
	Plan *Plan `json:"-"`
}

// A Plan is the command that carries out a Preview, and what it is expected to do. It can go through JSON.
type Plan struct {
	Repair fleet.Repair `json:"repair"`
	Keys   int64        `json:"keys"`

	// One is the key as it was previewed, for a Request that is for one.
	One *Key `json:"one,omitempty"`

	// Paused says that a member which may have the keys starts no message.
	Paused bool `json:"paused,omitempty"`
}

// Preview finds the keys that a Request is for, and says what would become of them. It changes nothing.
func (c *Client) Preview(ctx context.Context, req Request) (*Preview, error) {
	if err := req.Check(); err != nil {
		return nil, err
	}
	peers, err := c.repairers(ctx)
	if err != nil {
		return nil, err
	}
	p := &Preview{Plan: &Plan{Repair: fleet.Repair{Action: req.Action, Body: req.Body}}, Consequences: []string{}}
	for _, peer := range peers {
		p.Plan.Repair.Members = append(p.Plan.Repair.Members, fleet.RepairMember{ID: peer.ID})
		p.Plan.Paused = p.Plan.Paused || peer.Status == fleet.Paused
	}

	if req.isForOne() {
		err = c.previewOne(ctx, &req, p, peers)
	} else {
		err = c.previewMany(ctx, &req, p, peers)
	}
	switch {
	case err != nil:
		return nil, err
	case p.Count == 0:
		p.Plan = nil
		return p, nil
	case len(peers) == 0:
		return nil, errNoMember
	}
	p.Plan.Keys = p.Count
	if p.Plan.Paused && req.Action == fleet.RetryFirst {
		p.say("The group is paused, so nothing runs before weir resume.")
	}
	return p, p.Plan.Repair.Check()
}

func (p *Preview) say(sentences ...string) { p.Consequences = append(p.Consequences, sentences...) }

// repairers returns the members that can carry out a repair, once each live member has sent a new heartbeat.
// Their reports and their clocks' readings are then from after the call began.
func (c *Client) repairers(ctx context.Context) ([]member.Peer, error) {
	peers, err := c.monitor.Peers(ctx)
	if errors.Is(err, broker.ErrNoDestination) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	heard := map[string]time.Time{}
	for _, p := range peers {
		heard[p.ID] = p.LastSeen
	}
	isWeir := func(p member.Peer) bool { return p.Verdict == member.Alive && p.Report != nil }
	peers, err = c.monitor.Await(ctx, func(peers []member.Peer) bool {
		return !slices.ContainsFunc(peers, func(p member.Peer) bool { return isWeir(p) && p.LastSeen.Equal(heard[p.ID]) })
	})
	return slices.DeleteFunc(peers, func(p member.Peer) bool { return !isWeir(p) || p.Report.Repairs == nil || p.Claims == 0 }), err
}

// previewOne pins the plan to the first message of one key.
func (c *Client) previewOne(ctx context.Context, req *Request, p *Preview, peers []member.Peer) error {
	d, err := c.Show(ctx, req.Filter, 1)
	if err != nil {
		return err
	}
	if err := d.checkAction(req); err != nil {
		return fmt.Errorf("nothing was changed: key %s %w", plain.Name(d.Key.Key), err)
	}
	builder := newListBuilder(1)
	builder.add(d.Key)
	p.Listing = builder.listing(Coverage{Unreadable: []string{}, Partial: []string{}})
	p.Detail = &d
	p.Plan.One = &d.Key
	p.Plan.Repair.Topics = []string{d.Topic}
	if d.Parked {
		p.Plan.Repair.Parked = &fleet.ParkedMessage{Run: d.stored.Run, Head: d.head()}
	} else if !p.Plan.addSerial(&d.Key) {
		return errNoMember
	}
	p.describeOne(req, &d)
	if req.Body == nil {
		return nil
	}
	return p.prepareCorrection(ctx, c.monitor.Decoder, req.Body, peers)
}

// needsSkip reports whether only "weir skip" can move the key's first message, which may mean cancelling its handler.
func (k *Key) needsSkip() bool {
	return !k.Parked && (!k.canRepair || slices.Contains([]member.StuckState{member.Running, member.Late, member.Hung, member.TooEarly}, k.stuck.State))
}

// isLost reports whether the key's first message cannot be read.
func (d *Detail) isLost() bool { return d.Gap != "" && len(d.First) == 0 }

// checkAction says why a Request makes no sense for the key, in words that follow its name.
func (d *Detail) checkAction(req *Request) error {
	switch {
	case d.orphan != nil:
		return errors.New("is with no member: " + explainOrphan(d.orphan))
	case !d.Parked && !d.canRepair:
		return fmt.Errorf("is with member %s, whose version takes no repairs; upgrade it, or use weir skip", plain.Name(d.Member))
	case d.needsSkip():
		return fmt.Errorf("does not wait for a retry, but is %s; weir skip can make a dead letter of its message", d.State)
	case d.State == Flowing && req.Action != fleet.DeadLetterAll:
		return errors.New("has no message that has failed, and only waits for the handler; weir keys dead-letter --all gives up its backlog, and weir skip a message that hangs")
	case d.isLost() && req.Action == fleet.RetryFirst:
		return fmt.Errorf("has no message to retry, since %s; only weir keys dead-letter lets it go on, without that message", d.Gap)
	}
	return nil
}

// addSerial adds the first message of a key that is not parked to the command, and reports whether its member takes part.
func (p *Plan) addSerial(k *Key) bool {
	i := slices.IndexFunc(p.Repair.Members, func(m fleet.RepairMember) bool { return m.ID == k.Member })
	if i >= 0 {
		p.Repair.Members[i].Serials = append(p.Repair.Members[i].Serials, k.stuck.Serial)
	}
	return i >= 0
}

const lostSentence = "weir cannot make a dead letter of a parked message that it cannot read, so such a message is lost, as are any unreadable ones right behind it."

func (p *Preview) describeOne(req *Request, d *Detail) {
	name := plain.Name(d.Key.Key)
	later := plain.Count(d.Messages-1, "later message")
	if d.isLost() {
		p.say("THIS MESSAGE IS LOST. " + lostSentence + " If it is of a newer format, upgrade the members instead.")
	}
	switch {
	case req.Action == fleet.RetryFirst:
		p.Question = "Retry key " + name + "?"
		p.say(fmt.Sprintf("Its first message runs now. If it succeeds, the key goes on in order, with %s.", later))
	case req.Action == fleet.DeadLetterAll:
		p.Question = fmt.Sprintf("Make dead letters of %s of key %s?", plain.Count(d.Messages, "message"), name)
		p.say(fmt.Sprintf("All that the key has when the command arrives become dead letters: %s now.", plain.Count(d.Messages, "message")))
	case d.isLost():
		p.Question = "Give up the first message of key " + name + "?"
		p.say(fmt.Sprintf("The key goes on without it, with %s.", later))
	default:
		p.Question = "Make a dead letter of the first message of key " + name + "?"
		p.say(fmt.Sprintf("Its first message becomes a dead letter, and the key goes on without it, with %s.", later))
	}
}

// prepareCorrection gives the plan a corrected body, and says what that does to the key's first message, or why it is refused.
// The body of a key that is not parked is encoded by its member, which alone has the original.
func (p *Preview) prepareCorrection(ctx context.Context, decoder broker.Decoder, body []byte, peers []member.Peer) error {
	d := p.Detail
	first := d.First[0].stored
	original := correction.Original{Topic: d.Topic, Body: first.Value, Headers: first.Headers}
	if !d.Parked {
		original.Key, original.ID = d.stuck.Key, d.stuck.ID
	}
	value, notes, err := correction.Prepare(ctx, decoder, peers, original, body)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	p.Plan.Repair.Body = value
	p.say(notes...)
	if !d.Parked {
		p.say("The key is not parked, so the correction is lost if its member crashes before the message has succeeded.")
	}
	return nil
}

// previewMany pins the plan to the keys that wait now. It names parked keys by time, since there may be too many for a list.
func (c *Client) previewMany(ctx context.Context, req *Request, p *Preview, peers []member.Peer) error {
	repair := &p.Plan.Repair
	repair.Topics = c.repairTopics(&req.Filter)
	repair.Error = req.Filter.Error
	repair.Tenant = req.Filter.Tenant
	for i, peer := range peers {
		repair.Members[i].Before = peer.LastSeen.UnixMilli()
	}
	// Each key that has waited since those heartbeats must be in the logs before they are read, or it would not be previewed.
	pause.For(ctx, saveDelay)

	builder := newListBuilder(previewedKeys)
	var damaged, leftOut int64
	coverage, err := c.scan(ctx, req.Filter, func(k Key, _ *parking.Index) {
		switch {
		case k.orphan != nil:
			return
		case k.State == Flowing, k.needsSkip(), !k.Parked && !p.Plan.addSerial(&k):
			leftOut++
			return
		case k.State == Damaged:
			damaged++
		}
		builder.add(k)
	})
	if err != nil {
		return err
	}
	if err := coverage.Err(); err != nil {
		return fmt.Errorf("nothing was changed, since the preview would be incomplete: %w", err)
	}
	p.Listing = c.listing(ctx, req.Filter, builder, coverage)
	if p.Count > 0 {
		p.describeMany(req.Action, damaged)
	}
	if p.Count == 0 && len(coverage.Orphaned) > 0 {
		return errors.New("nothing was changed: " + strings.Join(coverage.Orphaned, "\n"))
	}
	for _, text := range coverage.Orphaned {
		p.say("Left alone: " + text)
	}
	if leftOut > 0 {
		p.say("Left alone, for having no failed message that a member can repair: " + plain.Count(leftOut, "key") + ".")
	}
	return nil
}

func (p *Preview) describeMany(action fleet.RepairAction, damaged int64) {
	keys := plain.Count(p.Count, "key")
	switch action {
	case fleet.RetryFirst:
		p.Question = "Retry " + keys + "?"
		p.say("The first message of each key runs now. Where it succeeds, the rest follow in order.")
	case fleet.DeadLetterAll:
		p.Question = fmt.Sprintf("Make dead letters of %s of %s?", plain.Count(p.Messages, "message"), keys)
		p.say(fmt.Sprintf("All that these keys have when the command arrives become dead letters: %s now.", plain.Count(p.Messages, "message")))
	default:
		p.Question = "Make a dead letter of the first message of " + keys + "?"
		p.say(fmt.Sprintf("The first message of each key becomes a dead letter, and the keys go on without those, with %s.", plain.Count(p.Messages-p.Count, "later message")))
	}
	switch {
	case damaged > 0 && action == fleet.RetryFirst:
		p.say("A key whose next message cannot be read stays held; there are " + humanize.Comma(damaged) + " of those.")
	case damaged > 0:
		p.say("THE FIRST MESSAGE OF " + plain.Count(damaged, "key") + " IS LOST. " + lostSentence)
	}
}
