package rabbitmq

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// spoolMemory is how many bytes of bodies the spools of a topic keep in memory.
	spoolMemory = 8 << 20

	// spoolFileSize is when a spool begins a new file. Each is deleted once all of it has been read.
	spoolFileSize = 64 << 20

	// meanSpan is about how many bodies the mean size is taken over.
	meanSpan = 256
)

// An arrival is a delivery that the Consumer has not been given yet.
type arrival struct {
	amqp.Delivery // its Body is nil while that is in a file
	consumer      *consumer

	size   int
	file   *spoolFile
	offset int64
}

// A spool keeps the bodies of arrivals. A prefetch counts messages, so when they are larger than was
// expected the broker sends more bytes than the buffer takes. Those go to temporary files with no
// name. They need no syncing, since the broker still has every message.
type spool struct {
	limit  int
	reader sync.Locker // stops the connection's reading, so that the client does not buffer while the disk is slow
	log    *slog.Logger

	mu       sync.Mutex
	inMemory int
	mean     float64 // of the latest bodies' sizes
	files    map[*spoolFile]bool
	current  *spoolFile
	broken   bool
}

type spoolFile struct {
	*os.File
	size   int64
	unread int
}

func newSpool(limit int, reader sync.Locker, log *slog.Logger) *spool {
	return &spool{limit: limit, reader: reader, log: log, files: map[*spoolFile]bool{}}
}

// keep counts an arrival's body as being in memory, or moves it to a file if memory is full.
func (s *spool) keep(a *arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.size = len(a.Body)
	if size := float64(max(1, a.size)); s.mean == 0 {
		s.mean = size
	} else {
		s.mean += (size - s.mean) / meanSpan
	}
	// A single body stays in memory whatever its size, since it is there already and about to be taken.
	if s.inMemory > 0 && s.inMemory+a.size > s.limit && !s.broken {
		err := s.write(a)
		if err == nil {
			return
		}
		s.broken = true
		s.log.Warn("cannot write a temporary file, so prefetched messages stay in memory, beyond the buffer; set TMPDIR to a folder with room", "error", err)
	}
	s.inMemory += a.size
}

// write moves an arrival's body to the current file.
func (s *spool) write(a *arrival) error {
	s.reader.Lock()
	defer s.reader.Unlock()
	if s.current == nil || s.current.size >= spoolFileSize {
		file, err := os.CreateTemp("", "weir-spool")
		if err != nil {
			return err
		}
		s.current = &spoolFile{File: file}
		s.files[s.current] = true
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
	}
	f := s.current
	if _, err := f.WriteAt(a.Body, f.size); err != nil {
		return err
	}
	a.Body = nil
	a.file = f
	a.offset = f.size
	f.size += int64(a.size)
	f.unread++
	return nil
}

// take gives a its body back.
func (s *spool) take(a *arrival) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := a.file
	if f == nil {
		s.inMemory -= a.size
		return nil
	}
	a.Body = make([]byte, a.size)
	_, err := f.ReadAt(a.Body, a.offset)
	f.unread--
	if f.unread == 0 {
		err = errors.Join(err, s.drop(f))
	}
	if err != nil {
		return fmt.Errorf("reading a prefetched message from its temporary file: %w", err)
	}
	return nil
}

func (s *spool) drop(f *spoolFile) error {
	delete(s.files, f)
	if s.current == f {
		s.current = nil
	}
	return f.Close()
}

// meanSize is that of the latest bodies, or zero before the first.
func (s *spool) meanSize() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int(s.mean)
}

// overflows reports whether bodies have passed the limit of memory.
func (s *spool) overflows() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.files) > 0 || s.broken && s.inMemory > s.limit
}

// clear forgets all arrivals.
func (s *spool) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.files {
		_ = s.drop(f) // nothing in it is needed
	}
	s.inMemory = 0
}
