package sched

// freeInvalids is how many invalid messages become dead letters before any valid one has been seen.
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
	f := &l.head.claim.topic.fields
	f.invalids++
	if f.found || f.invalids <= freeInvalids {
		return false
	}
	s.hold(l.head, FieldNeverFound, l.head.Invalid)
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
