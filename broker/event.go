package broker

import "slices"

// HeaderEventID has the id of an event from an outbox. docs/reference/formats.md describes it.
const HeaderEventID = "weir-event-id"

// MessageID is the property with an id that the producer has chosen.
const MessageID = "message-id"

// TakeEventID gives a message from an outbox its event's id, which stays the same when the event is published twice.
// It is for the drivers of logs, where the id is otherwise a position. On a queue it is the message-id already.
//
// The id becomes that property too. So the inbox also compares the bodies, and notices a producer
// that has copied the header to other messages.
func TakeEventID(m *Message) {
	for i := range m.Headers {
		if h := &m.Headers[i]; h.Name == HeaderEventID && len(h.Value) > 0 {
			m.ID = string(h.Value)
			m.Properties = slices.DeleteFunc(m.Properties, func(p Header) bool { return p.Name == MessageID })
			m.Properties = append(m.Properties, Header{Name: MessageID, Value: h.Value})
			return
		}
	}
}
