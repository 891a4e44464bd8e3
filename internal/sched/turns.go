package sched

// turns queues the claims that wait for a worker. The claims of a pattern's topic have one place among them,
// so that a topic with many partitions gets no more turns than a topic with one.
type turns struct {
	queue fifo[*claim]

	// behind has an entry for each topic with a claim in queue, which holds the topic's other claims. It is nil without a pattern.
	behind map[string]fifo[*claim]
}

func newTurns(cfg *Config) (t turns) {
	if cfg.Pattern != "" {
		t.behind = map[string]fifo[*claim]{}
	}
	return t
}

// len is zero only if no claim waits.
func (t *turns) len() int { return t.queue.len() }

func (t *turns) push(c *claim) {
	if t.behind == nil {
		t.queue.push(c)
		return
	}
	others, hasPlace := t.behind[c.partition.id.topic]
	if hasPlace {
		others.push(c)
	} else {
		t.queue.push(c)
	}
	t.behind[c.partition.id.topic] = others
}

func (t *turns) pop() *claim {
	c := t.queue.pop()
	if t.behind == nil {
		return c
	}
	topic := c.partition.id.topic
	if others := t.behind[topic]; others.len() > 0 {
		t.queue.push(others.pop())
		t.behind[topic] = others
	} else {
		delete(t.behind, topic)
	}
	return c
}
