package keys

import (
	"slices"

	"github.com/weir/weir/broker/ops"
)

// orphanOf returns the orphan that a parked key is part of, or nil if its partition exists.
func (c *Client) orphanOf(k *Key) *ops.Orphan {
	i := slices.IndexFunc(c.orphans, func(o ops.Orphan) bool { return k.Parked && o.Covers(k.Topic, k.Partition) })
	if i < 0 {
		return nil
	}
	return &c.orphans[i]
}

// explainOrphan says what is wrong and what to do, in sentences.
func explainOrphan(o *ops.Orphan) string { return o.String() + ". " + o.Advice() }
