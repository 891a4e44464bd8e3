package weir

// AssumeQuick makes sprints happen however slow the machine is, as under the race detector.
func (c *Consumer) AssumeQuick() {
	for _, t := range c.engine.totals.topics {
		t.speed.gain.Store(1 << 62) // which wears off only over hundreds of samples
	}
}
