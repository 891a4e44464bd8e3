package handler

import (
	"context"
	"net/http"

	"github.com/weir/weir"
)

// HandleBatch is a weir.BatchHandler that posts a CloudEvents JSON batch. A reply of 207 lists
// the messages that failed, and so does another 2xx with such a list. Any other status holds
// for the whole batch. It waits for a late reply as Handle does.
func (h *HTTP) HandleBatch(ctx context.Context, batch []*weir.Message) error {
	enc := eventEncoder{defaultType: h.contentType}
	body := append(enc.appendBatch(ctx, nil, batch), '\n')
	fields := header{{"Content-Type", "application/cloudevents-batch+json"}}
	if deadline, ok := ctx.Deadline(); ok {
		fields.add("Weir-Deadline", timeText(deadline))
	}
	fields.addUnlessEmpty("Weir-Token", tokenOf(ctx))

	waiting := h.extend(ctx)
	defer waiting.stop()
	resp, err := h.post(waiting, request{fields.without(h.template.Header), body})
	switch {
	case err != nil:
		return h.withoutReply(waiting, err)
	case saysFenced(resp):
		return fencedReply(resp)
	case resp.status == http.StatusMultiStatus && !h.outcomes.names(http.StatusMultiStatus):
		return h.outcomesOf(resp, len(batch))
	default:
		return h.outcomeOf(ctx, resp, waiting, len(batch))
	}
}
