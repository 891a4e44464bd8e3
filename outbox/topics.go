package outbox

import (
	"sync"
	"time"
)

// maxRefusedTopics bounds what refusedTopics remembers.
const maxRefusedTopics = 4096

// refusedTopics are those that the broker has said to be missing or forbidden. It may take a second
// to say so, which the events of other keys should not wait for again and again.
type refusedTopics struct {
	mu     sync.Mutex
	latest map[string]topicRefusal
}

type topicRefusal struct {
	err error
	at  time.Time
}

func (t *refusedTopics) note(topic string, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latest == nil || len(t.latest) >= maxRefusedTopics {
		t.latest = map[string]topicRefusal{}
	}
	t.latest[topic] = topicRefusal{refusal, time.Now()}
}

func (t *refusedTopics) forget(topic string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.latest, topic)
}

// within returns a topic's refusal if it is younger than age, and otherwise nil.
func (t *refusedTopics) within(topic string, age time.Duration) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if refusal, ok := t.latest[topic]; ok && time.Since(refusal.at) < age {
		return refusal.err
	}
	return nil
}
