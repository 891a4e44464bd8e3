package dlq

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/correction"
)

var errSeveralToCorrect = errors.New("nothing was replayed: a corrected body is for one dead letter, and several match; give one whole id")

// ReviewCorrection compares a corrected body with the letter's, by the settings of the group's members, and returns sentences for a preview.
func (d *Detail) ReviewCorrection(peers []member.Peer, body []byte) ([]string, error) {
	original := correction.Original{Topic: d.Topic, Body: d.BodyBase64}
	if d.Body != nil {
		original.Body = []byte(*d.Body)
	}
	notes, err := correction.ReviewFor(peers, original, body)
	if err != nil {
		return nil, fmt.Errorf("nothing was replayed: %w", err)
	}
	return notes, nil
}

// ReplayCorrected is Replay for one letter, whose message gets another body and broker.HeaderEdited, and keeps its id.
// It sends nothing if f matches several.
func (c *Client) ReplayCorrected(ctx context.Context, f Filter, body []byte, preview func(Listing)) (Result, error) {
	if len(body) == 0 {
		return Result{}, correction.ErrEmpty
	}
	return c.replay(ctx, f, body, preview)
}
