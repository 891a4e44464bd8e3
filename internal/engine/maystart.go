package engine

// MayStart is for late.MayStart. It repeats the check that came before the handler was called.
func (a *attemptContext) MayStart() bool {
	now := a.claim.engine.clock.now()
	return a.claim.mayStart(now) && (a.batch == nil || a.batch.mayStart(now))
}
