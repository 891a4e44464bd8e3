package fleet

import (
	"context"
	"errors"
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
