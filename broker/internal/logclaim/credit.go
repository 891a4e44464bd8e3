package logclaim

import "github.com/weir/weir/broker"

// maxRetryWindow is the most replayed messages that a claim holds, however large its buffer is.
const maxRetryWindow = 1024

// Room is how many more messages a feed has credit for. Want is never above Max, and neither is negative.
type Room struct {
	// Want is how many would keep the handlers busy. A driver starts a fetch only while it is above zero.
	Want int

	// Max is how many fit in the buffer. A driver whose fetches are costly may take that many in one.
	Max int
}

// SourceRoom returns the room of a source feed that holds this many unsettled messages.
func SourceRoom(credit broker.Credit, held int) Room {
	return Room{
		Want: max(0, min(credit.Want, credit.Max)-held),
		Max:  max(0, credit.Max-held),
	}
}

// RetryRoom returns how many more messages a retry feed may deliver while it holds this many. Replays have
// a window of their own, or a backlog that keeps the buffer full would keep them out.
func RetryRoom(credit broker.Credit, held int) int {
	if credit.Want == 0 { // The claim wants no messages at all, as during a pause.
		return 0
	}
	return max(0, RetryWindow(credit)-held)
}

// RetryWindow returns the most replayed messages that a claim holds: an eighth of its buffer.
func RetryWindow(credit broker.Credit) int {
	return min(max(1, credit.Max/8), maxRetryWindow)
}
