// Package login holds the rule for a login that the broker refuses.
//
// At the start a refusal is fatal: the settings are wrong, and the user should hear that at once. After
// one login has succeeded it is waited out like any outage, since a password or certificate may be in
// the middle of a rotation, and the member has work to keep.
package login

import "sync/atomic"

// A Rule applies that to one call of Consume, over all of its topics. It is safe for concurrent use.
type Rule struct {
	// Misconfigured adds the fix to an error that only other settings can cure, and returns nil for any other.
	Misconfigured func(error) error

	succeeded atomic.Bool
}

// Succeeded records that the broker has accepted a login.
func (r *Rule) Succeeded() { r.succeeded.Store(true) }

// Fatal returns err with its fix if it should end Consume, and nil if it should be waited out.
func (r *Rule) Fatal(err error) error {
	if err == nil || r.succeeded.Load() {
		return nil
	}
	return r.Misconfigured(err)
}
