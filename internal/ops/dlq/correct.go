package dlq

import (
	"context"
	"errors"

	"github.com/weir/weir/internal/ops/correction"
)

var errSeveralToCorrect = errors.New("nothing was replayed: a corrected body is for one dead letter, and several match; give one whole id")

// ReviewCorrection compares a corrected body with that of the letter whose id starts with id, and returns sentences for a preview.
func (c *Client) ReviewCorrection(ctx context.Context, id string, body []byte) ([]string, error) {
	letter, err := c.Show(ctx, id)
	if err != nil {
		return nil, err
	}
	original := letter.BodyBase64
	if letter.Body != nil {
		original = []byte(*letter.Body)
	}
	return correction.Review(original, body)
}

// ReplayCorrected is Replay for one letter, whose message gets another body and broker.HeaderEdited, and keeps its id.
// It sends nothing if f matches several.
func (c *Client) ReplayCorrected(ctx context.Context, f Filter, body []byte, preview func(Listing)) (Result, error) {
	if len(body) == 0 {
		return Result{}, correction.ErrEmpty
	}
	return c.replay(ctx, f, body, preview)
}
