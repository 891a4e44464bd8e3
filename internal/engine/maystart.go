package engine

import "slices"

// MayStart is for late.MayStart. It repeats the checks that came before the handler was called.
func (a *attemptContext) MayStart() bool {
	e := a.claim.engine
	claims := []*claim{a.claim}
	if a.batch != nil {
		claims = a.batch.claims
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.clock.now()
	mustWait := func(c *claim) bool { return !c.mayStart(now) || c.hooks.drainEnd != 0 }
	return e.phase == running && !slices.ContainsFunc(claims, mustWait)
}
