package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
)

// A commandFeed stores what is posted to it, or with forgets set only counts it. It refuses
// a 21st post, which caps the time and memory that a sender without end can take.
type commandFeed struct {
	broker.Control
	forgets bool
	posts   int
	notes   []broker.Note
}

var errTooManyPosts = errors.New("too many posts")

func (f *commandFeed) Post(_ context.Context, _ broker.Feed, n broker.Note) error {
	f.posts++
	if f.posts > 20 {
		return errTooManyPosts
	}
	if !f.forgets {
		f.notes = append(f.notes, n)
	}
	return nil
}

func (f *commandFeed) Follow(_ context.Context, _ broker.Feed, _ time.Duration, r broker.Reader) error {
	for _, n := range f.notes {
		r.Note(n)
	}
	r.Current()
	return nil
}

func TestSendRefusesAnOversizedCommand(t *testing.T) {
	var feed commandFeed
	_, err := Send(t.Context(), &feed, Command{DebugBundles: []string{strings.Repeat("m", broker.MaxNote)}})
	if err == nil || feed.posts > 0 {
		t.Errorf("%d posts, and the error %v", feed.posts, err)
	}
}

func TestSendGivesUpOnACommandThatIsNeverReadBack(t *testing.T) {
	feed := commandFeed{forgets: true}
	if _, err := Send(t.Context(), &feed, Command{Mode: Pause}); err == nil || errors.Is(err, errTooManyPosts) {
		t.Errorf("%d posts, and the error %v", feed.posts, err)
	}
}

func TestAVersionWithNoRepairsPassesOverOne(t *testing.T) {
	var feed commandFeed
	repair := Repair{Action: DeadLetterAll, Topics: []string{"t"}, Members: []RepairMember{{ID: "m", Before: 1}}}
	if _, err := Send(t.Context(), &feed, Command{Repair: &repair}); err != nil {
		t.Fatal(err)
	}
	var read Command
	if err := json.Unmarshal(feed.notes[0].Body, &read); err != nil {
		t.Fatal(err)
	}
	read.Repair = nil
	nothing := Command{Format: read.Format, Seq: read.Seq, DebugBundles: []string{""}}
	if err := read.Check(); err != nil || !reflect.DeepEqual(read, nothing) {
		t.Errorf("it reads %+v, with the error %v", read, err)
	}
}

func TestARepairMustNameItsMessages(t *testing.T) {
	topics := []string{"t"}
	for want, r := range map[string]Repair{
		"action is not":       {Action: "drop", Topics: topics, Members: []RepairMember{{ID: "m", Before: 1}}},
		"name its members":    {Action: RetryFirst, Topics: topics, Parked: &ParkedMessage{Run: 1}},
		"names no message":    {Action: DeadLetterAll, Topics: topics, Members: []RepairMember{{ID: "m"}}, Error: "x"},
		"exactly one message": {Action: RetryFirst, Topics: topics, Members: []RepairMember{{ID: "m", Before: 1}}, Body: []byte("x")},
		"at most 32768":       {Action: RetryFirst, Topics: topics, Members: []RepairMember{{ID: "m", Serials: []int64{1}}}, Body: make([]byte, MaxRepairBody+1)},
	} {
		if err := (&Command{Repair: &r}).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}
