package dlq

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/weir/weir/broker"
)

// A destination does not keep letters in their messages' order: it has other partitions than
// their source, a queue reorders what is put back, and a letter may fail again. So a replay
// sorts them first, in temporary files beyond runBytes.
const runBytes = 24 << 20

// A parcel is a message on its way back.
type parcel struct {
	Message broker.Message
	Hold    int

	// Its place: on a log the message's own, and on a queue when it first failed. RabbitMQ's own
	// dead letters have that in whole seconds, so they also need their first order in the queue.
	Failed, Moved, Serial int64

	// Name is the same for two letters of one message, or empty.
	Name string

	// Empty lists the byte slices that are empty and not nil, which gob cannot tell apart.
	Empty []int
}

func (p *parcel) compare(q *parcel) int {
	a, b := &p.Message, &q.Message
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset),
		cmp.Compare(p.Failed, q.Failed), cmp.Compare(p.Name, q.Name), cmp.Compare(p.Moved, q.Moved), cmp.Compare(p.Serial, q.Serial))
}

func (p *parcel) slices() []*[]byte {
	all := []*[]byte{&p.Message.BrokerKey, &p.Message.Value}
	for i := range p.Message.Headers {
		all = append(all, &p.Message.Headers[i].Value)
	}
	return all
}

type sorter struct {
	limit int
	run   []*parcel
	bytes int
	files []*os.File
}

func (s *sorter) add(p *parcel) error {
	if s.run, s.bytes = append(s.run, p), s.bytes+p.Message.Size(); s.bytes < s.limit {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("sorting the dead letters in a temporary file: %w", err)
	}
	return nil
}

func (s *sorter) spill() error {
	file, err := os.CreateTemp("", "weir-replay")
	if err != nil {
		return err
	}
	s.files = append(s.files, file)
	if err := os.Remove(file.Name()); err != nil { // so that not even a kill leaves bodies behind
		return err
	}
	w := bufio.NewWriter(file)
	encoder := gob.NewEncoder(w)
	slices.SortFunc(s.run, (*parcel).compare)
	for _, p := range s.run {
		for i, b := range p.slices() {
			if *b != nil && len(*b) == 0 {
				p.Empty = append(p.Empty, i)
			}
		}
		if err := encoder.Encode(p); err != nil {
			return err
		}
	}
	s.run, s.bytes = nil, 0
	return w.Flush()
}

// A source yields the parcels of one run, and then nil.
type source struct {
	head *parcel
	next func() (*parcel, error)
}

func (s *sorter) sources() []source {
	slices.SortFunc(s.run, (*parcel).compare)
	sources := []source{{next: func() (p *parcel, _ error) {
		if len(s.run) > 0 {
			p, s.run = s.run[0], s.run[1:]
		}
		return p, nil
	}}}
	for _, file := range s.files {
		decoder := gob.NewDecoder(io.NewSectionReader(file, 0, 1<<62))
		sources = append(sources, source{next: func() (*parcel, error) {
			p := new(parcel)
			if err := decoder.Decode(p); errors.Is(err, io.EOF) {
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			for _, i := range p.Empty {
				*p.slices()[i] = []byte{}
			}
			return p, nil
		}})
	}
	return sources
}

// sorted can be ranged over once.
func (s *sorter) sorted() iter.Seq2[*parcel, error] {
	return func(yield func(*parcel, error) bool) {
		var queue []source // by their heads
		refill := func(from source) (err error) {
			if from.head, err = from.next(); from.head != nil {
				i, _ := slices.BinarySearchFunc(queue, from.head, func(s source, p *parcel) int { return s.head.compare(p) })
				queue = slices.Insert(queue, i, from)
			}
			return err
		}
		var err error
		for _, from := range s.sources() {
			err = cmp.Or(err, refill(from))
		}
		for err == nil && len(queue) > 0 {
			first := queue[0]
			if queue = slices.Delete(queue, 0, 1); !yield(first.head, nil) {
				return
			}
			err = refill(first)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func (s *sorter) close() {
	for _, file := range s.files {
		_ = file.Close() // it has no name, and nothing that is needed
	}
}
