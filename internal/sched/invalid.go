package sched

// Invalid says why a message cannot go to the handler.
type Invalid struct {
	Kind InvalidKind
	Err  error
}

// An InvalidKind says what becomes of an invalid message.
type InvalidKind uint8

// The kinds of invalid message.
const (
	LacksField InvalidKind = iota // it has no key or id; it becomes a dead letter unless the field may be mistyped
	Rejected                      // it is to blame for an error of the decoder or the filter, and becomes a dead letter
	Undecided                     // it is parked and could not be screened for now, so it is loaded again
)

// freeInvalids is how many messages that lack a field become dead letters before any valid one has been seen.
const freeInvalids = 100

// fieldCheck keeps a mistyped name of the key or id field from making dead letters of a whole topic.
type fieldCheck struct {
	found    bool        // some message has had the fields
	invalids int         // how many have lacked one
	held     fifo[*lane] // the lanes that wait for a valid message
}

// holdIfFieldMistyped holds the lane of an invalid message if there have been many of those and not one
// valid, and reports whether it did. It is then likelier that the field's name is mistyped.
func (s *Scheduler) holdIfFieldMistyped(l *lane) bool {
	if l.head.Invalid.Kind != LacksField {
		return false
	}
	f := &l.head.claim.topic.fields
	f.invalids++
	if f.found || f.invalids <= freeInvalids {
		return false
	}
	s.hold(l.head, FieldNeverFound, l.head.Invalid.Err)
	f.held.push(l)
	return true
}

// confirmFields is called for a topic's first valid message. The invalid ones that were held now go on.
func (s *Scheduler) confirmFields(t *topic) {
	t.fields.found = true
	for t.fields.held.len() > 0 {
		s.advance(t.fields.held.pop())
	}
}
