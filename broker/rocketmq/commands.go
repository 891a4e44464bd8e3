package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/commandlog"
)

// snapshotAfter is how old the group's commands get before a member stores them again, so that they outlive the broker's retention.
const snapshotAfter = 6 * time.Hour

// A commandLog is the commands of all the brokers that have a copy, each once. A broker lacks those that were
// sent while it was down.
type commandLog struct {
	commandlog.Log
	count      int
	snapshotAt time.Time               // when the last record was stored that has them all
	copies     map[string]*commandCopy // by broker
}

// A commandCopy is what has been read at one broker.
type commandCopy struct {
	commandlog.Log
	count int
	next  int64
}

func newCommandLog() *commandLog {
	return &commandLog{snapshotAt: time.Now(), copies: map[string]*commandCopy{}}
}

// catchUp reads what is new on each of the queues, and returns the commands that it had not read before.
func (l *commandLog) catchUp(ctx context.Context, c *control, queues []queue) (fresh []broker.Note, err error) {
	lists := make([][]record, len(queues))
	for i, q := range queues {
		if lists[i], err = l.readCopy(ctx, c, q); err != nil {
			return nil, err
		}
	}
	for _, one := range inSendingOrder(lists) {
		notes, isSnapshot := l.Read(text(one.physical), one.body)
		if isSnapshot {
			l.snapshotAt = one.stored
		}
		fresh = append(fresh, notes...)
	}
	l.count += len(fresh)
	return fresh, nil
}

// readCopy returns the records that are new at one broker.
func (l *commandLog) readCopy(ctx context.Context, c *control, q queue) (records []record, err error) {
	if l.copies[q.name] == nil {
		l.copies[q.name] = new(commandCopy)
	}
	read := l.copies[q.name]
	stored, err := c.span(ctx, q)
	if err != nil {
		return nil, err
	}
	if read.next > stored.To {
		return nil, errShortened
	}
	stored.From = max(stored.From, read.next)
	read.next = stored.To
	err = c.scan(ctx, q, c.group, stored, func(one *record) error {
		notes, _ := read.Read(text(one.physical), one.body)
		read.count += len(notes)
		records = append(records, *one)
		return nil
	})
	return records, err
}

// inSendingOrder merges the records of several brokers by their senders' clocks, and keeps each broker's order. The
// longest snapshot goes before all, since it also has commands whose own records have expired, or never arrived.
func inSendingOrder(lists [][]record) (merged []record) {
	for {
		lists = slices.DeleteFunc(lists, func(list []record) bool { return len(list) == 0 })
		if len(lists) == 0 {
			break
		}
		first := 0
		for i, list := range lists {
			if list[0].born.Before(lists[first][0].born) {
				first = i
			}
		}
		merged = append(merged, lists[first][0])
		lists[first] = lists[first][1:]
	}
	var longest []record
	most := 1
	for _, one := range merged {
		if notes, _ := new(commandlog.Log).Read("", one.body); len(notes) > most {
			longest = []record{one}
			most = len(notes)
		}
	}
	return append(longest, merged...)
}

// fillCopies stores a snapshot of the commands at each broker that lacks some. It ignores failures: a member
// may lack the permission, and a later sender tries again.
func (l *commandLog) fillCopies(ctx context.Context, c *control, queues []queue) {
	for _, q := range queues {
		if read := l.copies[q.name]; read.count < l.count {
			_, _ = c.send(ctx, q, record{body: l.Record(), fields: noWait})
			read.Read("", l.Record())
			read.count = l.count
		}
	}
}

// renewSnapshot stores the commands again before the broker's retention deletes them. Chance picks the member
// that does it. It ignores failures, since a member may lack the permission to send commands.
func (l *commandLog) renewSnapshot(ctx context.Context, c *control, queues []queue) {
	if l.count > 0 && time.Since(l.snapshotAt) > snapshotAfter && rand.IntN(10) == 0 {
		l.snapshotAt = time.Now()
		for _, q := range queues {
			_, _ = c.send(ctx, q, record{body: l.Record(), fields: noWait})
		}
	}
}

// postCommand stores a command at each broker that has a copy and answers.
func (c *control) postCommand(ctx context.Context, queues []queue, body []byte) error {
	if len(queues) > 1 {
		log := newCommandLog()
		if _, err := log.catchUp(ctx, c, queues); err != nil {
			return err
		}
		log.fillCopies(ctx, c, queues)
	}
	one := record{body: new(commandlog.Log).Record(body), born: time.Now()}
	var notDurable []error
	for _, q := range queues {
		offset, err := c.send(ctx, q, one)
		if errors.Is(err, errNotDurable) {
			notDurable = append(notDurable, err)
		} else if err != nil {
			return err
		}
		// The broker shows it to readers a moment later.
		if _, err := c.pull(ctx, q, pull{group: c.group, from: offset, count: 1, wait: longPoll}); err != nil {
			return err
		}
	}
	if len(notDurable) == len(queues) {
		return fmt.Errorf("members obey the command, but a failure of the master could still undo it: %w", notDurable[0])
	}
	return nil
}

// followCommands waits at the primary for the next command, and reads all copies after each wait.
func (c *control) followCommands(ctx context.Context, primary queue, r broker.Reader) error {
	log := newCommandLog()
	current := sync.OnceFunc(r.Current)
	for {
		nodes, err := c.nodesOf(ctx, primary.topic, 5*locateInterval)
		if err != nil {
			return err
		}
		queues := queuesAt(nodes, primary.topic, primary.id)
		fresh, err := log.catchUp(ctx, c, queues)
		if err != nil {
			return err
		}
		for _, n := range fresh {
			r.Note(n)
		}
		current()
		// A command that has just arrived is still on its way to the other copies.
		if c.member != "" && len(fresh) == 0 {
			log.fillCopies(ctx, c, queues)
			log.renewSnapshot(ctx, c, queues)
		}
		if _, err := c.pull(ctx, queues[0], pull{group: c.group, from: log.copies[nodes[0].name].next, count: 1, wait: longPoll}); err != nil {
			return err
		}
	}
}
