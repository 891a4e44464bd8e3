// Package engine runs a Consumer. It joins the scheduler to the driver, a pool of workers and the clock.
// It does not import the root package, which hands it a checked [Config].
//
// Every message travels one way:
//
//	driver
//	  claim.Deliver     claim.go    receives a batch
//	  intake.prepare    intake.go   takes each key and id, copies the message, and chooses its lane
//	  Engine.step       step.go     tells the scheduler, and carries out its effects
//	  workers.work      workers.go  takes the job on a goroutine of the pool
//	  runner.run        attempt.go  calls the handler, and records its result
//	  Engine.step       step.go     tells the scheduler, which settles or retries the message
//	driver
//
// With a decoder or a filter, screen.go, screenparallel.go and screenbatch.go take the place of intake.prepare.
// Messages that cannot be screened at once wait in line.go, doubt.go tells a bad one from a wrong registry or
// filter, and screenparked.go has parked ones.
//
// Package sched makes every decision on order, retries and dead letters. The engine only does the I/O.
//
// Beside that path are these parts:
//
//	sink.go        what the driver says of topics
//	hooks.go       the user's callbacks
//	membership.go  the exchange with package member: this member's work, and the group's plan
//	leader.go      consuming only while a lease is held
//	watchdog.go    handlers that outlast their timeout
//	motion.go      claims on which nothing moves
//	report.go      what "weir status" shows of this member
//	stats.go       counts, readiness and health
//	notices.go     log lines for the scheduler's decisions
//
// One lock, Engine.mu, guards the scheduler and all that is said to need the lock. No user's code runs under it.
package engine
