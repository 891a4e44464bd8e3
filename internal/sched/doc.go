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
//		run fx.Start, store fx.DeadLetters and fx.Marks, and carry out fx.Parking; each comes back once, as an input
//	}
//
// # Words
//
//   - A claim is this member's ownership of one partition or queue.
//   - A message is buffered from its delivery until it is settled, which tells the broker that it is finished.
//   - A lane is a FIFO of the messages that must run one at a time, usually those of one key.
//   - A job is one call of the handler, with one message or a batch.
//   - A setback is an attempt that failed or was postponed.
//   - A message is held if it has used its attempts and yet is not made a dead letter. Its key waits with it.
//   - A lane that sleeps runs again at a set time. One that is suspended waits for a success, or for its turn
//     as a probe. One that is withheld waits to be left to another member.
//   - A key is parked while its messages are in its claim's parking log, in the broker. Those that are in memory too are loaded.
//   - Credit tells the driver how many messages to fetch.
//
// Only the head of a lane can run, and a lane is in one place at a time: its claim's ready queue, a job,
// the sleepers' heap, one of its topic's queues, or a dead letter being stored. So a message that waits
// for a retry holds up its key, and no worker.
//
// # Where things are
//
// A message passes through incoming.go, lane.go, dispatch.go and result.go. Batches form in batch.go, and wait
// to fill in batchwait.go. A rule that delays a start goes in mayStart, and calls wakeBy and offerTurn for when the start is due.
// There is no wall clock here, so whatever needs one, such as a message's age, is worked out in the engine's intake.
//
// The retry rules are in retry.go: applyResult has a case for each outcome, and retryOrGiveUp a case for
// each rule on a failure. A new rule goes there, with a script in TestScripts. The scheduler sees only a Result,
// so a rule on an HTTP status or an exit code starts in handler/outcomes.go, and gets here through resultOf in
// the root's outcome.go. The rules draw on:
//
//	poison.go      whether a message that has used its attempts is to blame, or the handler
//	budget.go      how many dead letters a topic may make
//	outage.go      probing a handler that fails everything
//	downroute.go   the same for one of the services behind a handler
//	guard.go       leaving a message to another member that may be able to handle it
//	postponed.go   messages that the handler asks to get later
//	early.go       messages that came before one they depend on
//	invalid.go     messages that lack their key or id, or cannot be screened
//	isolation.go   messages that may have killed a process, and so run alone
//	quarantine.go  finding those, across restarts of this process
//	retryshare.go  how many workers retries may take
//	throttle.go    a service that limits its rate
//
// screening.go has what follows from a caller that decodes and filters.
//
// Parking starts at parked.go. repair.go has what an operator may ask for a key that waits, replays.go the
// order of replayed dead letters, ready.go the tenants' turns, and share.go the member's part of the group's rate.
package sched
