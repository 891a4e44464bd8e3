package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// This file has one Python function behind "weir run" in three ways: in workers, behind FastAPI, and as a command.

const (
	pythonProcesses = 2
	stampSize       = 12
	stampPoll       = 10 * time.Millisecond
)

// pythonTrials need FastAPI and uvicorn in PYTHONPATH, as the Makefile sets it.
func pythonTrials() []trial {
	of := func(name string, sample int, script string, args ...string) trial {
		return trial{Name: name, Contender: usePython, data: data{Messages: 300_000, JSON: true}, Sample: sample, Script: script, Args: args}
	}
	inWorkers := fmt.Sprint("--workers=", pythonProcesses)
	return []trial{
		of(fmt.Sprintf("FastAPI, in %d processes", pythonProcesses), 50_000, ""),
		of(fmt.Sprintf("%d workers", pythonProcesses), 0, "worker.py", inWorkers),
		of("workers with --worker-concurrency 32", 0, "worker.py", inWorkers, "--worker-concurrency=32"),
		of("workers with --batch 100", 0, "worker.py", inWorkers, "--batch=100"),
		of("a command for each message", 1000, "command.py", fmt.Sprint("--concurrency=", 2*runtime.NumCPU())),
	}
}

// workerTrials compare the workers, at weir's defaults, with a bare loop that also gives each one message at a time.
func workerTrials(orders data) []trial {
	orders.Messages = 100_000
	return []trial{
		{Name: "franz-go and a pipe to each", Contender: useFranzPiping, data: orders, Script: "worker.py"},
		{Name: "weir run --workers", Contender: usePython, data: orders, Script: "worker.py", Args: []string{fmt.Sprint("--workers=", pythonProcesses)}, Ranked: true},
	}
}

// fedWorkerTrials compare workers whose next line is always there with the same program when it needs no feeding.
func fedWorkerTrials(orders data) []trial {
	trials := workerTrials(orders)
	trials[0].Name = "the same two, with no broker and no wait"
	trials[0].Contender = usePythonAlone
	trials[1].Args = append(trials[1].Args, "--worker-concurrency=32")
	return trials
}

// bareEvent has only the fields that the worker reads.
const bareEvent = `{"weirseq":%d,"data":%s}` + "\n"

// runFranzPiping gives each record to the worker that is free, in no order, and waits for its reply.
func runFranzPiping(t trial) (result, error) {
	python, err := interpreter()
	if err != nil {
		return result{}, err
	}
	programs := pythonPrograms{python: python, stamps: os.DevNull}
	records := make(chan *kgo.Record, weir.DefaultConcurrency)
	feeding, ctx := errgroup.WithContext(context.Background())
	for range pythonProcesses {
		feeding.Go(func() error { return feed(programs.command(python, t.Script), records) })
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	began := sync.OnceValue(time.Now)
	left := t.Messages
	err = pollWithFranz(reading, &meter{trial: t}, func(r *kgo.Record) {
		began()
		select {
		case records <- r:
		case <-ctx.Done():
		}
		left--
		if left == 0 {
			close(records)
			stop()
		}
	})
	if err != nil {
		return result{}, err
	}
	err = feeding.Wait()
	return result{Rate: float64(t.Messages) / time.Since(began()).Seconds(), Allocs: unknown}, err
}

// feed runs a worker until there are no more records.
func feed(worker *exec.Cmd, records <-chan *kgo.Record) error {
	input, inputErr := worker.StdinPipe()
	replies, workersEnd, err := os.Pipe()
	if err := errors.Join(inputErr, err); err != nil {
		return err
	}
	worker.ExtraFiles = []*os.File{workersEnd}
	if err := errors.Join(worker.Start(), workersEnd.Close()); err != nil {
		return err
	}
	lines := bufio.NewScanner(replies)
	for r := range records {
		if _, err := fmt.Fprintf(input, bareEvent, r.Offset, r.Value); err != nil {
			return err
		}
		if !lines.Scan() {
			return errors.New("a worker has ended")
		}
	}
	return errors.Join(input.Close(), worker.Wait(), replies.Close())
}

// runPythonAlone gives each worker all its events at once.
func runPythonAlone(t trial) (r result, err error) {
	var inputs [pythonProcesses]bytes.Buffer
	_ = t.generate(func(msgs []broker.Message) error {
		for i, m := range msgs {
			fmt.Fprintf(&inputs[i%len(inputs)], bareEvent, i, m.Value)
		}
		return nil
	})
	python, err := interpreter()
	if err != nil {
		return r, err
	}
	replies, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return r, err
	}
	programs := pythonPrograms{python: python, stamps: os.DevNull}
	began := time.Now()
	for i := range inputs {
		worker := programs.command(python, t.Script)
		worker.Stdin = &inputs[i]
		worker.ExtraFiles = []*os.File{replies}
		err = errors.Join(err, programs.start(worker))
	}
	for _, worker := range programs.running {
		err = errors.Join(err, worker.Wait())
	}
	return result{Rate: float64(t.Messages) / time.Since(began).Seconds(), Allocs: unknown}, errors.Join(err, replies.Close())
}

// interpreter returns Python's own path. A launcher in front of it, such as pyenv's, would slow only the command for each message.
func interpreter() (string, error) {
	path, err := exec.Command(cmp.Or(os.Getenv("RIG_PYTHON"), "python3"), "-c", "import sys; print(sys.executable, end='')").Output()
	return string(path), err
}

// runPython runs weir with the trial's script, or without one in front of FastAPI. The CPU time is that of weir and Python together.
func runPython(t trial) (r result, err error) {
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	defer stop()
	stamps, err := os.CreateTemp("", "weir-stamps")
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, stamps.Close(), os.Remove(stamps.Name())) }()
	python, err := interpreter()
	if err != nil {
		return r, err
	}
	programs := pythonPrograms{python: python, stamps: stamps.Name()}
	defer func() {
		cpu, stopErr := programs.stop()
		r.CPU = float64(cpu) / float64(t.timed())
		err = errors.Join(err, stopErr)
	}()

	args := slices.Concat(t.Args, []string{"--", programs.python, t.Script})
	if t.Script == "" {
		url, err := programs.startFastAPI(ctx)
		if err != nil {
			return r, err
		}
		args = []string{"--http", url}
	}
	path, err := command()
	if err != nil {
		return r, err
	}
	daemon := programs.command(path, slices.Concat([]string{"run", "--broker", t.URL, "--topic", t.Topic, "--group", testkit.Name(),
		"--dead-letter", t.Topic + ".dlq", "--admin", "127.0.0.1:0", "--log-level", "error"}, args)...)
	if err := programs.start(daemon); err != nil {
		return r, err
	}

	t.JSON = false // The meter gets only the stamps.
	m := newMeter(t, stop)
	if err := followStamps(ctx, stamps, m); err != nil {
		return r, err
	}
	r = result{Rate: float64(t.timed()) / m.end.Sub(m.start).Seconds(), Allocs: unknown, Disorder: m.disorder.Load()}
	r.PeakMB, err = peakMB(daemon.Process.Pid)
	return r, errors.Join(err, m.verdict())
}

// followStamps gives the meter the stamps that the handlers append to a file, until ctx ends.
func followStamps(ctx context.Context, stamps io.Reader, m *meter) error {
	var unread []byte
	for pause.For(ctx, stampPoll) {
		more, err := io.ReadAll(stamps)
		if err != nil {
			return err
		}
		for unread = append(unread, more...); len(unread) >= stampSize && ctx.Err() == nil; unread = unread[stampSize:] {
			m.handle(unread[:stampSize])
		}
	}
	return nil
}

// pythonPrograms are the processes of one trial.
type pythonPrograms struct {
	python  string // the interpreter
	stamps  string // the path of the file that the function appends to
	running []*exec.Cmd
}

func (p *pythonPrograms) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = harness.Root("rig", "bench", "python")
	cmd.Env = append(os.Environ(), "BENCH_STAMPS="+p.stamps, "PYTHONDONTWRITEBYTECODE=1")
	cmd.Stderr = os.Stderr
	return cmd
}

func (p *pythonPrograms) start(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	p.running = append(p.running, cmd)
	return nil
}

// stop ends the programs, the last first, and returns the CPU time that they and their children have used.
func (p *pythonPrograms) stop() (cpu time.Duration, err error) {
	for _, cmd := range slices.Backward(p.running) {
		err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
		cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	return cpu, err
}

// startFastAPI returns the service's URL once all its processes have started, so that each gets its share of the connections.
func (p *pythonPrograms) startFastAPI(ctx context.Context) (url string, err error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	port := fmt.Sprint(free.Addr().(*net.TCPAddr).Port)
	var log testkit.Buffer
	uvicorn := p.command(p.python, "-m", "uvicorn", "service:app", "--port", port, "--workers", fmt.Sprint(pythonProcesses), "--no-access-log")
	uvicorn.Stderr = &log
	if err := errors.Join(free.Close(), p.start(uvicorn)); err != nil {
		return "", err
	}
	starting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for log.Count("Application startup complete") < pythonProcesses {
		if !pause.For(starting, stampPoll) {
			return "", fmt.Errorf("FastAPI has not started; is it in PYTHONPATH?\n%s", &log)
		}
	}
	return "http://127.0.0.1:" + port + "/orders", nil
}
