package weir

import (
	"sync"

	"github.com/weir/weir/internal/sched"
)

// workers is one pool of goroutines for all keys.
//
// Waking a goroutine costs more than a quick handler does. So workers are woken
// one by one, each by the one before while tasks remain, and they report their
// results together when the queue runs out. Quick handlers then run on few
// goroutines and in large steps, and slow ones on as many as it takes.
type workers struct {
	limit  int
	run    func(*task) // sets the results of its job, even if it calls Goexit
	report func()      // calls takeFinished

	wg sync.WaitGroup

	mu        sync.Mutex
	queue     []task
	first     int // of the tasks in queue that nobody has taken
	finished  []*sched.Job
	idle      []chan struct{}
	alive     int
	busy      int
	waking    bool // a worker is on its way to the queue
	reporting bool
	closed    bool
}

func (w *workers) add(tasks []task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	left := copy(w.queue, w.queue[w.first:])
	clear(w.queue[left:])
	w.queue, w.first = append(w.queue[:left], tasks...), 0
	// A worker that reports is about to look at the queue anyway.
	if !w.reporting {
		w.wakeOne()
	}
}

// takeFinished returns the finished jobs, and keeps spare for the next ones.
func (w *workers) takeFinished(spare []*sched.Job) []*sched.Job {
	w.mu.Lock()
	defer w.mu.Unlock()
	jobs := w.finished
	w.finished = spare
	return jobs
}

func (w *workers) wakeOne() {
	switch last := len(w.idle) - 1; {
	case w.waking || w.closed:
	case last >= 0:
		w.waking = true
		w.idle[last] <- struct{}{}
		w.idle = w.idle[:last]
	case w.alive < w.limit:
		w.waking = true
		w.alive++
		w.wg.Go(w.work)
	}
}

func (w *workers) work() {
	var t task
	wake := make(chan struct{}, 1)
	defer func() { w.exit(t.job) }()

	w.mu.Lock()
	w.waking = false
	for !w.closed {
		left := len(w.queue) - w.first
		switch {
		case left <= 1 && len(w.finished) > 0 && !w.reporting:
			// Before taking the last task, since that one may be slow.
			w.reporting = true
			w.mu.Unlock()
			w.report()
			w.mu.Lock()
			w.reporting = false
		case left > 0:
			t, w.queue[w.first] = w.queue[w.first], task{}
			w.first++
			w.busy++
			if left > 1 {
				w.wakeOne()
			}
			w.mu.Unlock()
			w.run(&t)
			w.mu.Lock()
			w.busy--
			w.finished = append(w.finished, t.job)
			t = task{}
		default:
			w.idle = append(w.idle, wake)
			w.mu.Unlock()
			<-wake
			w.mu.Lock()
			w.waking = false
		}
	}
	w.mu.Unlock()
}

// exit ends a worker. It has a job only if a handler called runtime.Goexit, and
// then another worker takes its place.
func (w *workers) exit(job *sched.Job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alive--
	if job != nil {
		w.busy--
		w.finished = append(w.finished, job)
		w.wakeOne()
	}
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
