package dlq

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"slices"
)

// sortMemory is how many bytes of messages a replay keeps in memory.
const sortMemory = 16 << 20

// An externalSort is a merge sort for more items than fit in memory. Each time it holds maxBytes,
// it writes them to a temporary file as one sorted run. In the end it merges the runs.
type externalSort struct {
	maxBytes int
	items    []*replayItem // those that are in no file
	bytes    int
	files    []*os.File
}

func (s *externalSort) add(item *replayItem) error {
	s.items = append(s.items, item)
	s.bytes += item.Message.Size()
	if s.bytes < s.maxBytes {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("sorting the dead letters in a temporary file: %w", err)
	}
	return nil
}

// spill moves the items from memory to a new file, in order.
func (s *externalSort) spill() error {
	file, err := os.CreateTemp("", "weir-replay")
	if err != nil {
		return err
	}
	s.files = append(s.files, file)
	// The open file stays usable without its name, and not even a kill leaves the bodies on disk.
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	encoder := gob.NewEncoder(w)
	slices.SortFunc(s.items, (*replayItem).compare)
	for _, item := range s.items {
		for i, field := range byteFields(item) {
			if *field != nil && len(*field) == 0 {
				item.EmptyFields = append(item.EmptyFields, i)
			}
		}
		if err := encoder.Encode(item); err != nil {
			return err
		}
	}
	s.items = nil
	s.bytes = 0
	return w.Flush()
}

// byteFields returns the fields of an item's message in which nil and empty mean different things.
func byteFields(item *replayItem) []*[]byte {
	m := &item.Message
	fields := []*[]byte{&m.BrokerKey, &m.Value}
	for i := range m.Headers {
		fields = append(fields, &m.Headers[i].Value)
	}
	return fields
}

// A run is a sorted sequence of items. next returns nil at its end.
type run struct {
	head *replayItem
	next func() (*replayItem, error)
}

func memoryRun(items []*replayItem) run {
	slices.SortFunc(items, (*replayItem).compare)
	return run{next: func() (*replayItem, error) {
		if len(items) == 0 {
			return nil, nil
		}
		item := items[0]
		items = items[1:]
		return item, nil
	}}
}

func fileRun(file *os.File) run {
	decoder := gob.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64))
	return run{next: func() (*replayItem, error) {
		item := new(replayItem)
		err := decoder.Decode(item)
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		for _, i := range item.EmptyFields {
			*byteFields(item)[i] = []byte{}
		}
		return item, nil
	}}
}

// A mergeQueue is the runs that have items left, in the order of their heads.
type mergeQueue []run

// advance reads a run's next head, and puts the run in its place, unless it has ended.
func (q *mergeQueue) advance(r run) (err error) {
	r.head, err = r.next()
	if r.head != nil {
		i, _ := slices.BinarySearchFunc(*q, r.head, func(other run, head *replayItem) int { return other.head.compare(head) })
		*q = slices.Insert(*q, i, r)
	}
	return err
}

// sorted yields all items in order, and stops after the first error.
func (s *externalSort) sorted() iter.Seq2[*replayItem, error] {
	return func(yield func(*replayItem, error) bool) {
		runs := []run{memoryRun(s.items)}
		for _, file := range s.files {
			runs = append(runs, fileRun(file))
		}
		var queue mergeQueue
		for _, r := range runs {
			if err := queue.advance(r); err != nil {
				yield(nil, err)
				return
			}
		}
		for len(queue) > 0 {
			first := queue[0]
			queue = slices.Delete(queue, 0, 1)
			if !yield(first.head, nil) {
				return
			}
			if err := queue.advance(first); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

func (s *externalSort) close() {
	for _, file := range s.files {
		_ = file.Close() // Nothing in it is needed any more.
	}
}
