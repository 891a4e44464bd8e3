package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/sched"
)

// workers is one pool of goroutines for all keys.
//
// Waking a goroutine costs more than a quick handler does. So workers are woken
// one by one, each by the one before while tasks remain, and they report their
// results together when half of the queue is done. Quick handlers then run on few
// goroutines and in large steps, and slow ones on as many as it takes.
type workers struct {
	run    func(*worker) // sets the results of its job, even if it calls Goexit
	report func()        // calls takeFinished

	wg sync.WaitGroup

	mu        sync.Mutex
	limit     int // on alive
	queue     []task
	first     int // the index of the first task in queue that nobody has taken
	finished  []*sched.Job
	idle      []chan struct{} // the longest idle first; closing one ends its worker
	unneeded  int             // the fewest that were idle since retire
	all       map[*worker]struct{}
	alive     int  // workers
	busy      int  // those of them that have a task
	waking    bool // a worker is on its way to the queue
	reporting bool // a worker is in report
	closed    bool
}

// A worker is one goroutine of the pool. Under the pool's lock, its fields may
// be read while its deadline is not zero.
type worker struct {
	goroutine   string // its name in a dump of stacks
	task        task
	originals   backup
	deadline    atomic.Int64 // a sched.Time; zero outside a handler
	loggedStuck bool         // the watchdog has logged its handler
}

func newWorkers(limit int, run func(*worker), report func()) *workers {
	return &workers{limit: limit, run: run, report: report, all: map[*worker]struct{}{}}
}

// finish moves a worker's job to the finished ones, and makes the worker ready for the next. It needs the pool's lock.
func (w *workers) finish(one *worker) {
	w.busy--
	w.finished = append(w.finished, one.task.job)
	one.originals.reset()
	one.deadline = atomic.Int64{}
	one.task = task{}
	one.loggedStuck = false
}

// add queues tasks, and wakes a worker for them.
func (w *workers) add(tasks []task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	left := copy(w.queue, w.queue[w.first:])
	clear(w.queue[left:])
	w.queue = append(w.queue[:left], tasks...)
	w.first = 0
	// A worker that reports is about to look at the queue anyway.
	if !w.reporting {
		w.wakeOne()
	}
}

// eachRunning calls fn, under the pool's lock, for each worker that is in a handler.
func (w *workers) eachRunning(fn func(*worker)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for one := range w.all {
		if one.deadline.Load() != 0 {
			fn(one)
		}
	}
}

// raiseLimit lets the pool grow to n goroutines. It never lowers the limit: the scheduler keeps to the concurrency, and idle workers retire.
func (w *workers) raiseLimit(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.limit = max(w.limit, n)
}

// takeFinished returns the finished jobs, and keeps spare for the next ones.
func (w *workers) takeFinished(spare []*sched.Job) []*sched.Job {
	w.mu.Lock()
	defer w.mu.Unlock()
	jobs := w.finished
	w.finished = spare
	return jobs
}

// wakeOne wakes an idle worker or starts a new one, unless one is on its way already. It needs the pool's lock.
func (w *workers) wakeOne() {
	last := len(w.idle) - 1
	switch {
	case w.waking || w.closed:
	case last >= 0:
		w.waking = true
		w.idle[last] <- struct{}{}
		w.idle = w.idle[:last]
		w.unneeded = min(w.unneeded, last)
	case w.alive < w.limit:
		w.waking = true
		w.alive++
		w.wg.Go(w.work)
	}
}

// work is the loop of one worker. It reports finished jobs, runs the next task, or waits to be woken.
func (w *workers) work() {
	me := &worker{goroutine: goroutineName()}
	wake := make(chan struct{}, 1)
	defer w.exit(me)

	w.mu.Lock()
	w.waking = false
	w.all[me] = struct{}{}
	for !w.closed {
		left := len(w.queue) - w.first
		switch {
		case len(w.finished) >= max(left, 1) && !w.reporting:
			// The other workers have tasks left meanwhile. And no result waits for the last task, which may be slow.
			w.reporting = true
			w.mu.Unlock()
			w.report()
			w.mu.Lock()
			w.reporting = false
		case left > 0:
			me.task = w.queue[w.first]
			w.queue[w.first] = task{}
			w.first++
			w.busy++
			if left > 1 {
				w.wakeOne()
			}
			w.mu.Unlock()
			w.run(me)
			w.mu.Lock()
			w.finish(me)
		default:
			w.idle = append(w.idle, wake)
			w.mu.Unlock()
			if _, woken := <-wake; !woken {
				return
			}
			w.mu.Lock()
			w.waking = false
		}
	}
	w.mu.Unlock()
}

// exit ends a worker. It has a job only if a handler called runtime.Goexit, and
// then another worker takes its place.
func (w *workers) exit(one *worker) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.all, one)
	if one.task.claim != nil {
		w.alive--
		w.finish(one)
		w.wakeOne()
	}
}

// retire ends the workers that have been idle since its last call.
func (w *workers) retire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, wake := range w.idle[:w.unneeded] {
		close(wake)
	}
	w.alive -= w.unneeded
	w.idle = slices.Delete(w.idle, 0, w.unneeded)
	w.unneeded = len(w.idle)
}

// close ends the workers, and waits for them unless some are still in a
// handler. It returns how many are.
func (w *workers) close() int {
	w.mu.Lock()
	w.closed = true
	for _, wake := range w.idle {
		close(wake)
	}
	busy := w.busy
	w.mu.Unlock()
	if busy == 0 {
		w.wg.Wait()
	}
	return busy
}
