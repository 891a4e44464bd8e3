// Package sched decides which message runs when. It is a pure state machine:
// it has no goroutine, clock or I/O, and the same inputs and seed always give
// the same effects.
//
// Its caller runs this loop:
//
//	for {
//		wait for inputs, or until fx.Wake
//		s.Step(now, &in, &fx)
//		settle fx.Updates and pass on their credit
//		cancel the handlers of fx.Cancel, then let go of fx.Ended
//		run fx.Start, and store fx.Letters and fx.Marks; each comes back once, as an input
//	}
//
// Messages that must run one at a time share a lane, which is a FIFO. Only the
// head of a lane can run, and a lane is in one place at a time: its claim's
// ready queue, a job, the sleepers' heap, its topic's parked lanes, or a dead
// letter being stored. So a message that waits for a retry holds its key, and
// no worker.
package sched
