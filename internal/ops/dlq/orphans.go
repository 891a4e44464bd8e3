package dlq

import (
	"fmt"

	"github.com/weir/weir/internal/base/plain"
)

// orphans counts the letters of topics that the group no longer has, as when one of a pattern's is deleted. No member would take their replays.
type orphans struct {
	live  map[string]bool
	count int
	first string // the topic of one
}

func (c *Client) newOrphans() *orphans {
	o := &orphans{live: map[string]bool{"": true}}
	for _, t := range c.topics {
		o.live[t.Name] = true
	}
	return o
}

// add counts a letter if it is an orphan, and reports whether it is.
func (o *orphans) add(l *Letter) bool {
	if o.live[l.Topic] {
		return false
	}
	o.count++
	o.first = l.Topic
	return true
}

// err says that there are some, or is nil.
func (o *orphans) err() error {
	if o.count == 0 {
		return nil
	}
	return fmt.Errorf("not replayed: %s of topics that the group no longer has, such as %s; make the topic again, or export and purge them",
		plain.Count(o.count, "dead letter"), plain.Name(o.first))
}
