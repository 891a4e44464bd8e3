package dlq

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/correction"
)

var errSeveralToCorrect = errors.New("nothing was replayed: a corrected body is for one dead letter, and several match; give one whole id")

// PrepareCorrection compares a corrected body with that of a letter from Show, by the settings of the group's members.
// It returns the body for ReplayCorrected, and sentences for a preview.
func (c *Client) PrepareCorrection(ctx context.Context, d *Detail, peers []member.Peer, body []byte) (value []byte, notes []string, err error) {
	original := correction.Original{Topic: d.Topic, Body: d.message.Value, Headers: d.message.Headers}
	value, notes, err = correction.Prepare(ctx, c.Decoder, peers, original, body)
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was replayed: %w", err)
	}
	return value, notes, nil
}

// ReplayCorrected is Replay for one letter, whose message gets another body and broker.HeaderEdited, and keeps its id.
// It sends nothing if f matches several.
func (c *Client) ReplayCorrected(ctx context.Context, f Filter, body []byte, preview func(Listing)) (Result, error) {
	if len(body) == 0 {
		return Result{}, correction.ErrEmpty
	}
	return c.replay(ctx, f, body, preview)
}
