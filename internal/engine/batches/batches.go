// Package batches reads what a batch handler has returned. The engine and every wrapper of a
// handler must agree on that, or one of them takes a message for done that is not.
package batches

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/broker"
)

// Errors stands for weir.BatchError, which this package cannot name, since the root imports it.
type Errors interface {
	~map[int]error
	error
}

// Split divides a handler's error. It returns either one for the whole batch, or the errors
// of single messages by their index in given. With neither, all are done.
//
// given is the batch in its first order. returned is the slice as the handler left it, which it may have sorted.
func Split[E Errors](ctx context.Context, err error, given, returned []*broker.Message) (singles E, whole error) {
	singles = E{}
	if !collect(err, singles) {
		return nil, err
	}
	for i := range singles {
		if i < 0 || i >= len(given) {
			// The handler's count is off, so its silence on the others proves nothing.
			return nil, fmt.Errorf("BatchError names message %d of a batch of %d", i, len(given))
		}
	}
	maps.DeleteFunc(singles, func(_ int, err error) bool { return err == nil })
	if len(singles) == 0 || slices.Equal(given, returned) {
		return singles, nil
	}

	origins, moved := originsOf(given, returned)
	if !moved {
		return singles, nil
	}
	byOrigin := E{}
	// Out of order, the handler may have stopped at a failure before it came to messages that are earlier.
	inOrder := keepsSequences(Sequences(ctx, given), origins)
	for i, err := range singles {
		if origins[i] < 0 || !inOrder {
			return nil, fmt.Errorf("the handler has rearranged its batch, so all of it is repeated: %s", singles.Error())
		}
		byOrigin[origins[i]] = err
	}
	return byOrigin, nil
}

// collect adds to singles the errors that err names, and reports whether err says nothing else.
// An error that is joined to a BatchError, such as that of a commit, is about the whole batch.
func collect[E Errors](err error, singles E) bool {
	switch err := err.(type) { //nolint:errorlint // errors.As would pass over the other branches
	case nil:
		return true
	case E:
		for i, single := range err {
			if singles[i] == nil {
				singles[i] = single
			}
		}
		return true
	case interface{ Unwrap() error }:
		cause := err.Unwrap()
		return cause != nil && collect(cause, singles)
	case interface{ Unwrap() []error }:
		causes := err.Unwrap()
		for _, cause := range causes {
			if cause == nil || !collect(cause, singles) {
				return false
			}
		}
		return len(causes) > 0
	default:
		return false
	}
}

// A delivery is what a copy of a message has in common with it, and with no other message of its batch.
type delivery struct {
	topic           string
	partition       int32
	offset, receipt int64
}

// originsOf returns the index in given of each message in returned, or -1, and whether any has moved.
func originsOf(given, returned []*broker.Message) (origins []int, moved bool) {
	byAddress, byDelivery := map[*broker.Message]int{}, map[delivery]int{}
	for i, m := range given {
		byAddress[m] = i
		d := delivery{m.Topic, m.Partition, m.Offset, m.Receipt}
		if _, twice := byDelivery[d]; twice {
			byDelivery[d] = -1
		} else {
			byDelivery[d] = i
		}
	}

	for i, m := range returned {
		origin, known := byAddress[m]
		if !known && m != nil {
			origin, known = byDelivery[delivery{m.Topic, m.Partition, m.Offset, m.Receipt}]
		}
		if !known {
			origin = -1
		}
		origins = append(origins, origin)
		moved = moved || origin >= 0 && origin != i
	}
	return origins, moved
}
