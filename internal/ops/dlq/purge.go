package dlq

import (
	"context"
	"errors"
)

// Purge drops the letters that match f for good. It calls preview with what it has selected, before it drops any.
func (c *Client) Purge(ctx context.Context, f Filter, preview func(Listing)) (_ Result, err error) {
	receipts := map[int][]int64{} // by the index of their lock
	s, err := c.selectLetters(ctx, f, func(l *Letter, lockIndex int) error {
		receipts[lockIndex] = append(receipts[lockIndex], l.stored.Receipt)
		return nil
	})
	defer func() { err = errors.Join(err, s.unlock()) }()
	if err != nil {
		return s.result, err
	}
	preview(s.result.Listing)

	for i, lock := range s.locks {
		if err := s.drop(ctx, lock, receipts[i], "purging"); err != nil {
			return s.result, err
		}
	}
	return s.result, nil
}
