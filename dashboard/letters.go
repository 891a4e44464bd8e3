package dashboard

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/dlq"
)

const (
	// A page has lettersPerPage that match, of those that can be read in listTimeLimit.
	lettersPerPage = 25
	listTimeLimit  = 3 * time.Second
)

func (r *request) letterFilter() dlq.Filter {
	f := dlq.Filter{
		Key: r.Key, KeyPart: r.KeyPart, Reason: r.Reason, Error: r.Error, Pattern: r.Pattern,
		Version: r.Version, ReplayID: r.ReplayID, Since: r.Since, Until: r.Until,
	}
	if r.ID != "" {
		f.IDs = []string{r.ID}
	}
	return f
}

// withDeadLetters adapts a call that works on the group's dead letters. One such call runs at a time.
func withDeadLetters[T any](d *Dashboard, fn func(call, *dlq.Client) (T, error)) func(call) (T, error) {
	return func(c call) (result T, err error) {
		if err := d.readingLetters.Acquire(c.ctx, 1); err != nil {
			return result, err
		}
		defer d.readingLetters.Release(1)
		topics, err := c.monitor.DeadLetterSources(c.ctx)
		if err != nil {
			return result, err
		}
		letters, err := dlq.Open(d.cfg.Broker, d.cfg.Group, topics)
		if err != nil {
			return result, err
		}
		letters.Decoder = d.cfg.Decoder
		letters.Progress = func(stage string, done, total int64) {
			d.recorder.setProgress(fmt.Sprintf("%s %d of %s", stage, done, plain.Count(total, "dead letter")))
		}
		letters.Waiting = d.recorder.setProgress
		defer d.recorder.setProgress("")
		return fn(c, letters)
	}
}

func listLetters(c call, letters *dlq.Client) (dlq.Listing, error) {
	return letters.List(c.ctx, c.letterFilter(), dlq.ListOptions{Latest: lettersPerPage, After: c.After, TimeLimit: listTimeLimit})
}

// A shownLetter is a dead letter whose body may be cut.
type shownLetter struct {
	dlq.Detail
	Cut *cut `json:"cut"`
}

func showLetter(c call, letters *dlq.Client) (shownLetter, error) {
	letter, err := letters.Show(c.ctx, c.ID)
	shown := shownLetter{Detail: letter}
	shown.Cut = cutBody(&shown.Content)
	return shown, err
}

func replayLetters(c call, letters *dlq.Client) (dlq.Result, error) {
	result, err := letters.Replay(c.ctx, c.letterFilter(), func(dlq.Listing) {})
	if err != nil {
		err = fmt.Errorf("stopped after %s: %w", plain.Count(result.Done, "dead letter"), err)
	}
	return result, err
}
