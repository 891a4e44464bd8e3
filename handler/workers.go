package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
)

// The files of Workers:
//
//	workercall.go     takes a message to a worker, and waits for the outcome
//	workerreply.go    reads a worker's replies
//	workerprocess.go  runs one process, and ends it
//	workerslot.go     keeps each of the pool's places filled
//	workerreload.go   replaces all workers with a new version
//	workermemory.go   enforces the limit on memory

const (
	// DefaultWorkerStartTimeout is the default of WorkersConfig.StartTimeout.
	DefaultWorkerStartTimeout = 5 * time.Minute

	maxWorkers = 1024

	seeWorkerDocs = "see docs/reference/handlers.md#workers"
)

var (
	errWorkersStarting = fmt.Errorf("%w: no worker has started yet", ErrAway)
	errWorkersClosed   = fmt.Errorf("%w: the workers have been stopped", ErrAway)
)

// WorkersConfig describes a pool of workers.
type WorkersConfig struct {
	// Args are the program and its arguments. No shell reads them.
	Args []string

	// Count is how many processes take messages, at most 1024. Default 1.
	Count int

	// Concurrency is how many messages or batches one worker has at once. Default 1.
	// Set weir.Config.Concurrency to Count times this. Calls beyond that wait for their turn.
	Concurrency int

	// MaxMessages is after how many messages a worker is replaced. A batch is not split for it. Zero is no limit.
	MaxMessages int

	// MaxMemory is the resident bytes, of a worker and the processes that it starts, above which it
	// is replaced. It finishes its messages first. Zero is no limit.
	MaxMemory int

	// StartTimeout is how long a worker may take until it first reads its standard input. Default DefaultWorkerStartTimeout.
	StartTimeout time.Duration

	// Stdout and Stderr get the workers' output, from several at once. Nil discards it.
	Stdout, Stderr io.Writer

	// ContentType is for messages that name none. Default DefaultContentType.
	ContentType string

	// Logger hears of each worker that ends, and why. Default slog.Default().
	Logger *slog.Logger
}

// Workers passes messages to long-lived processes, which it starts, watches and replaces. Each line of a worker's
// standard input is a CloudEvent, and each line that it writes to file descriptor 3 is a reply.
// No worker outlives this process.
type Workers struct {
	cfg      WorkersConfig
	env      []string
	patience patience
	load     reportedLoad
	slots    []*slot

	startOnce sync.Once
	settled   chan struct{} // is closed once a first worker is ready or has failed
	settle    func()
	open      context.Context // ends with Close
	shut      context.CancelFunc
	running   sync.WaitGroup
	reloading sync.Mutex

	largestBatch  atomic.Int64 // bounds the length of a reply
	failedReloads atomic.Int64

	// mu guards what follows, and the state of each worker and call.
	mu        sync.Mutex
	ready     []*worker // those that take messages
	queue     []*call   // those that wait for a worker, the oldest first
	calls     int       // those that have a worker
	lastSeq   int64
	replied   bool          // some worker has given a valid reply
	successes int64         // counts the replies that say done
	startErr  error         // why the latest start has failed, or nil if it has not
	probation time.Duration // how long a new worker must live before it gets a message
	restarts  map[string]int64
}

// patience is how long a pool waits for what. Tests shorten it.
type patience struct {
	exit       time.Duration // for a worker to exit after the end of its input, and again after SIGTERM
	slowStart  time.Duration // for a worker to start, before the log names it
	trial      time.Duration // for the first worker of a reload to show a fault
	minBackoff time.Duration // before a worker that has died is replaced
}

// NewWorkers checks cfg, and that the program can be run. It starts nothing.
func NewWorkers(cfg WorkersConfig) (*Workers, error) {
	if err := checkProgram(cfg.Args); err != nil {
		return nil, err
	}
	cfg.Count = cmp.Or(cfg.Count, 1)
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 1)
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, DefaultWorkerStartTimeout)
	cfg.ContentType = cmp.Or(cfg.ContentType, DefaultContentType)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	switch {
	case cfg.Count < 1 || cfg.Count > maxWorkers:
		return nil, fmt.Errorf("there would be %d workers; use 1 to %d", cfg.Count, maxWorkers)
	case cfg.Concurrency < 1 || cfg.Concurrency > fleet.MaxConcurrency/cfg.Count:
		return nil, fmt.Errorf("the concurrency of each worker is %d; use 1 to %d", cfg.Concurrency, fleet.MaxConcurrency/cfg.Count)
	case cfg.MaxMessages < 0 || cfg.MaxMemory < 0 || cfg.StartTimeout < 0:
		return nil, errors.New("a worker's MaxMessages, MaxMemory and StartTimeout cannot be negative")
	}

	p := &Workers{
		cfg: cfg, env: inheritedEnv(), settled: make(chan struct{}), restarts: map[string]int64{},
		patience: patience{exit: 5 * time.Second, slowStart: 5 * time.Second, trial: 2 * time.Second, minBackoff: 100 * time.Millisecond},
	}
	p.settle = sync.OnceFunc(func() { close(p.settled) })
	p.open, p.shut = context.WithCancel(context.Background())
	for _, cause := range restartCauses {
		p.restarts[string(cause)] = 0
	}
	for range cfg.Count {
		p.slots = append(p.slots, &slot{pool: p, reloads: make(chan reloadRequest)})
	}
	return p, nil
}

// Start starts the workers, and waits until the first is ready or has failed, or ctx ends. It returns what
// Check then would. Whatever that is, the pool keeps its workers running until Close.
// Without Start, the first message starts them.
func (p *Workers) Start(ctx context.Context) error {
	p.start()
	select {
	case <-p.settled:
	case <-p.open.Done():
	case <-ctx.Done():
	}
	return p.Check(ctx)
}

// start begins the pool's goroutines, unless it has or the pool is closed.
func (p *Workers) start() {
	p.startOnce.Do(func() {
		for _, s := range p.slots {
			p.running.Go(s.keepFilled)
		}
		if p.cfg.MaxMemory > 0 {
			p.running.Go(p.watchMemory)
		}
	})
}

// Close lets the workers finish their messages, ends their input, and waits for them to exit. One that does
// not gets SIGTERM after 5 s, and is killed 5 s later. Call it after Consumer.Run has returned.
func (p *Workers) Close() {
	p.startOnce.Do(func() {})
	p.shut()
	p.mu.Lock()
	p.dispatch()
	p.mu.Unlock()
	p.running.Wait()
}

// Handle is a weir.Handler. The attempt's timeout counts from when a worker gets m. A worker that passes it
// is stopped, and so is one whose attempt is cancelled. Handle returns only once the worker has replied or is dead.
func (p *Workers) Handle(ctx context.Context, m *weir.Message) error {
	return p.call(ctx, &call{}, []*weir.Message{m})
}

// HandleBatch is a weir.BatchHandler that works as Handle does. The worker's line is an array of
// events, and its reply may list the messages that failed.
func (p *Workers) HandleBatch(ctx context.Context, batch []*weir.Message) error {
	if len(batch) == 0 {
		return nil
	}
	return p.call(ctx, &call{batchSize: len(batch)}, batch)
}

// Check returns an error until a first worker has started, and while none is ready and the latest has failed to start.
func (p *Workers) Check(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refusal(); err != nil {
		return err
	}
	select {
	case <-p.settled:
		return nil
	default:
		return errWorkersStarting
	}
}

// refusal returns why no worker can be expected to take a message, or nil. It needs the lock.
func (p *Workers) refusal() error {
	switch {
	case p.open.Err() != nil:
		return errWorkersClosed
	case len(p.ready) == 0 && p.startErr != nil:
		return fmt.Errorf("%w: %w", ErrAway, p.startErr)
	default:
		return nil
	}
}

// Load is for weir.Config.Load. It returns what the replies have said under "load", or -1 if none has lately.
func (p *Workers) Load() float64 { return p.load.mean() }

// Count returns how many workers there should be.
func (p *Workers) Count() int { return p.cfg.Count }

// Ready returns how many workers have started, and take messages.
func (p *Workers) Ready() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ready)
}

// Restarts counts the workers that have ended and are replaced, by the cause. It has each of the causes: crash,
// failed-start, bad-reply, timeout, cancelled, max-messages, max-memory and reload.
func (p *Workers) Restarts() map[string]int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.restarts)
}

// FailedReloads counts the calls of Reload that have met a broken worker.
func (p *Workers) FailedReloads() int64 { return p.failedReloads.Load() }
