// Package hosts keeps a silent host from holding up a driver whose URL names several.
//
// A host that is frozen or cut off refuses nothing, so each request to it would wait for its whole
// timeout. A List remembers such hosts and puts them last. Race asks the next host while the first
// is still being waited for.
package hosts

import (
	"slices"
	"sync"
	"time"
)

// A List is the hosts of a URL, in the order in which to try them. It is safe for concurrent use.
type List struct {
	addresses []string
	memory    time.Duration

	mu       sync.Mutex
	failedAt map[string]time.Time
}

// Forever is the memory of a List whose hosts are all alike, so that none has to get its place back.
const Forever time.Duration = 1<<63 - 1

// NewList returns a List in which a host that has failed goes last for the time memory, or until it answers.
func NewList(addresses []string, memory time.Duration) *List {
	return &List{addresses: addresses, memory: memory, failedAt: map[string]time.Time{}}
}

// All returns the hosts in the URL's order. The caller must not change them.
func (l *List) All() []string { return l.addresses }

// InOrder returns the hosts that have not failed, in the URL's order, and then the others, with the
// latest failure last.
func (l *List) InOrder() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for address, at := range l.failedAt {
		if time.Since(at) >= l.memory {
			delete(l.failedAt, address)
		}
	}
	ordered := slices.Clone(l.addresses)
	slices.SortStableFunc(ordered, func(a, b string) int { return l.failedAt[a].Compare(l.failedAt[b]) })
	return ordered
}

// Failed moves a host to the end.
func (l *List) Failed(address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failedAt[address] = time.Now()
}

// Answered gives a host its place back.
func (l *List) Answered(address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.failedAt, address)
}
